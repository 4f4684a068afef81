//! Amounts of a resource, such as `0.5`, `3` or `512MiB`. They are counted in thousandths.

pub const ONE: u64 = 1000;
/// Stands for what earlier runs used.
pub const AUTO: &str = "auto";
pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";

/// A pebibyte. In thousandths it fits 64 bits, with room for a few more.
const LARGEST: f64 = (1_u64 << 50) as f64;
const BINARY_UNITS: [(&str, u64); 3] = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20)];

pub fn parse(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let factor = match unit.to_ascii_lowercase().trim_end_matches('b') {
        // As in Kubernetes, where `500m` is half a core and `500M` is megabytes.
        _ if unit == "m" => Some(0.001),
        "" => Some(1.0),
        unit => ["k", "m", "g", "t"].iter().zip(1..).find_map(|(prefix, power)| match unit.strip_prefix(prefix)? {
            "" => Some(1000_f64.powi(power)),
            "i" => Some(1024_f64.powi(power)),
            _ => None,
        }),
    };
    match number.trim_end().parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor) {
        Some(amount) if amount == 0.0 || (0.001..=LARGEST).contains(&amount) => {
            Ok((amount * ONE as f64).round() as u64)
        }
        Some(_) => Err("must be 0, or from 0.001 to 1024TiB".to_owned()),
        None => Err("must be an amount such as 2, 0.5 or 512MiB".to_owned()),
    }
}

/// Exact, so that it reads back as the same amount.
pub fn format(amount: u64) -> String {
    let whole = BINARY_UNITS.iter().find(|(_, size)| amount > 0 && amount.is_multiple_of(size * ONE));
    match whole {
        Some((unit, size)) => format!("{}{unit}", amount / (size * ONE)),
        None if amount.is_multiple_of(ONE) => (amount / ONE).to_string(),
        None => format!("{}.{:03}", amount / ONE, amount % ONE).trim_end_matches('0').to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_in_the_usual_spellings_and_written_in_one() {
        for (text, written) in [
            ("2", "2"),
            ("0.50", "0.5"),
            ("250m", "0.25"),
            ("512MiB", "512MiB"),
            ("1.5 gi", "1536MiB"),
            ("2GB", "2000000000"),
            ("1M", "1000000"),
            ("0", "0"),
        ] {
            assert_eq!(parse(text).map(format).as_deref(), Ok(written), "{text}");
        }
        for text in ["", "-1", "many", "1e3", "NaN", "2 cores", "0.0001", "9999TiB"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
