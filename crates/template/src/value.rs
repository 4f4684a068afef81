use chrono::{DateTime, SecondsFormat, Utc};

/// The placeholders that every run has, beside its task's params.
pub const BUILT_IN: [&str; 6] = ["scheduled_time", "scheduled_date", "last_success_time", "task", "run", "attempt"];

/// What a placeholder stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Text(String),
    Integer(i64),
    Time(DateTime<Utc>),
    /// A calendar day, as `2027-03-01`.
    Date(String),
    Null,
}

impl Value {
    /// The value as text, a time in RFC 3339. A null has none.
    pub fn to_text(&self) -> Option<String> {
        match self {
            Value::Text(text) | Value::Date(text) => Some(text.clone()),
            Value::Integer(number) => Some(number.to_string()),
            Value::Time(time) => Some(time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            Value::Null => None,
        }
    }
}
