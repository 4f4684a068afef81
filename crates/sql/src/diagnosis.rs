//! Words for what a statement was waiting for.

pub(crate) const NOT_BLOCKED: &str = "the statement was running and not blocked";

/// Each row describes one session, with a value for each label. What the server does not show is left out.
pub(crate) fn blocked_by(labels: &[&str], rows: &[Vec<String>]) -> String {
    let describe = |row: &Vec<String>| {
        let shown = labels.iter().zip(row).filter(|(_, value)| !matches!(value.as_str(), "" | "NULL"));
        let words = |value: &str| value.split_whitespace().collect::<Vec<_>>().join(" ");
        shown.map(|(label, value)| format!("{label} {}", words(value))).collect::<Vec<_>>().join(", ")
    };
    format!("the statement was blocked by {}", rows.iter().map(describe).collect::<Vec<_>>().join("\nand by "))
}
