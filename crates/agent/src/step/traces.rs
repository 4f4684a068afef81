//! What becomes of a secret on its way through a step, so that it is masked in those forms too.

use std::collections::BTreeSet;

use super::offer::StepSecrets;

/// A shorter match is more likely chance, and tells little.
const MIN_STUMP_BYTES: usize = 4;

/// The value as it is, and as a server echoes it from a URL or a body.
pub fn spellings(value: &str) -> BTreeSet<String> {
    // A value from a file often ends in a newline, which scripts and servers drop.
    quoron_template::encodings(value.trim()).into_iter().collect()
}

/// Long values and messages of SQL steps arrive cut off with `…`, perhaps in the middle of a secret.
pub fn mask_stumps(text: &str, secrets: &StepSecrets) -> String {
    let mask = |part: &str| {
        let kept = part.strip_suffix('…')?;
        let is_stump = |start: &usize| secrets.iter().any(|(_, value)| value.starts_with(&kept[*start..]));
        let starts = kept.char_indices().map(|(start, _)| start);
        let start = starts.take_while(|start| start + MIN_STUMP_BYTES <= kept.len()).find(is_stump)?;
        Some(format!("{}***…", &kept[..start]))
    };
    text.split_inclusive('…').map(|part| mask(part).unwrap_or_else(|| part.to_owned())).collect()
}
