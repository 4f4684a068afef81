//! What names and labels may be made of. Agents and the leader must agree on it.

pub const MAX_LABELS: usize = 64;
pub const MAX_LABEL_BYTES: usize = 256;

/// A letter of a name of a task, a pool or a resource.
pub fn is_word_char(letter: char) -> bool {
    // Unlike `is_alphanumeric`, this takes the combining marks that Hindi or Thai cannot do without.
    unicode_ident::is_xid_continue(letter) || matches!(letter, '-' | '/')
}

pub fn is_label_text(text: &str) -> bool {
    text.trim() == text && text.chars().all(|letter| is_word_char(letter) || ".:@+ ".contains(letter))
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}
