//! Single values as people write them: `2h30m`, `512MiB`, `skip`. Configuration and commands spell them alike.

use std::fmt::Write;
use std::str::FromStr;
use std::time::Duration;

use prost::Name;
use prost_reflect::{DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor, Value};
use prost_types::Timestamp;

use crate::suggestion;

const DURATION: &str = "google.protobuf.Duration";
const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// The most that a protobuf duration holds: 10,000 years.
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;

/// Reads the value of a field, or one item of a repeated field. The error says what was expected.
pub fn parse(field: &FieldDescriptor, text: &str) -> Result<Value, String> {
    Ok(match field.kind() {
        Kind::String => Value::String(text.to_owned()),
        Kind::Bytes => return Err("cannot be written as text".to_owned()),
        Kind::Bool => Value::Bool(parse_bool(text)?),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(integer(field, text, i32::MIN, i32::MAX)?),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(integer(field, text, i64::MIN, i64::MAX)?),
        Kind::Uint32 | Kind::Fixed32 => Value::U32(integer(field, text, 0, u32::MAX)?),
        Kind::Uint64 | Kind::Fixed64 => Value::U64(integer(field, text, 0, u64::MAX)?),
        Kind::Float => Value::F32(real(text)? as f32),
        Kind::Double => Value::F64(real(text)?),
        Kind::Enum(options) => Value::EnumNumber(parse_enum(&options, text)?),
        Kind::Message(message) => Value::Message(parse_message(message, text)?),
    })
}

/// The shorthand that [`parse`] reads back. `None` if the value has to be written field by field.
pub fn format(field: &FieldDescriptor, value: &Value) -> Option<String> {
    Some(match value {
        Value::String(text) => text.clone(),
        Value::Bool(value) => value.to_string(),
        Value::U64(bytes) if is_size(field) => format_size(*bytes),
        Value::I64(bytes @ 0..) if is_size(field) => format_size(bytes.unsigned_abs()),
        Value::U32(bytes) if is_size(field) => format_size((*bytes).into()),
        Value::I32(number) => number.to_string(),
        Value::I64(number) => number.to_string(),
        Value::U32(number) => number.to_string(),
        Value::U64(number) => number.to_string(),
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
        Value::EnumNumber(number) => format_enum(field.kind().as_enum()?, *number),
        Value::Message(message) => format_message(field.kind().as_message()?, message)?,
        Value::Bytes(_) | Value::List(_) | Value::Map(_) => return None,
    })
}

pub fn parse_bool(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("expected true or false, not {text:?}")),
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The library reads `M` as months, where most people mean minutes.
    if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("`M` in {text:?} could be minutes or months: write `m` for minutes, or count days"));
    }
    let duration = humantime::parse_duration(text).ok().filter(|duration| duration.as_secs() <= MAX_DURATION_SECONDS);
    duration.ok_or_else(|| format!("expected a duration such as 500ms, 90s, 2h30m or 7d, not {text:?}"))
}

/// Exact, as in `1d2h30m`.
pub fn format_duration(duration: Duration) -> String {
    const SECOND: u128 = 1_000_000_000;
    let units = [("d", 86_400 * SECOND), ("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND)];
    let mut rest = duration.as_nanos();
    let mut text = String::new();
    for (unit, size) in units.into_iter().chain([("ms", 1_000_000), ("us", 1000), ("ns", 1)]) {
        if rest >= size {
            let _ = write!(text, "{}{unit}", rest / size);
            rest %= size;
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    // The library saturates.
    let with_unit = || bytesize::ByteSize::from_str(text).ok().map(|size| size.0).filter(|&bytes| bytes < u64::MAX);
    text.parse().ok().or_else(with_unit).ok_or_else(|| format!("expected a size such as 512MiB or 1GB, not {text:?}"))
}

/// Exact, in the largest binary unit that divides it.
pub fn format_size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|&(_, shift)| bytes != 0 && bytes.trailing_zeros() >= shift) {
        Some((unit, shift)) => format!("{}{unit}", bytes >> shift),
        None => bytes.to_string(),
    }
}

fn is_size(field: &FieldDescriptor) -> bool {
    field.name().ends_with("_bytes")
}

fn integer<T>(field: &FieldDescriptor, text: &str, least: T, most: T) -> Result<T, String>
where
    T: FromStr + TryFrom<u64> + std::fmt::Display,
{
    // Some JSON writers give every number a point.
    let whole = text.trim_suffix(".0");
    let number = if is_size(field) { T::try_from(parse_size(text)?).ok() } else { whole.parse().ok() };
    number.ok_or_else(|| format!("expected a whole number from {least} to {most}, not {text:?}"))
}

fn real(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| format!("expected a number, not {text:?}"))
}

/// `skip` for `OVERLAP_SKIP`. The prefix is that of the zero value, `OVERLAP_UNSPECIFIED`.
fn format_enum(options: &EnumDescriptor, number: i32) -> String {
    let Some(value) = options.get_value(number) else { return number.to_string() };
    let zero = options.default_value();
    let prefix = zero.name().strip_suffix("UNSPECIFIED").unwrap_or_default();
    value.name().trim_prefix(prefix).to_ascii_lowercase()
}

fn parse_enum(options: &EnumDescriptor, text: &str) -> Result<i32, String> {
    let wanted = text.to_ascii_lowercase().replace('-', "_");
    let found = options.values().find(|value| {
        value.name().eq_ignore_ascii_case(&wanted)
            || format_enum(options, value.number()) == wanted
            || text.parse() == Ok(value.number())
    });
    found.map(|value| value.number()).ok_or_else(|| {
        let known =
            options.values().filter(|value| value.number() != 0).map(|value| format_enum(options, value.number()));
        format!("unknown value {text:?}; {}", suggestion(text, known))
    })
}

/// The field that a bare string stands for, in a message that begins with a task's name or a URL.
pub(crate) fn bare_field(message: &MessageDescriptor) -> Option<FieldDescriptor> {
    let first = message.fields().next()?;
    (matches!(first.name(), "task" | "url") && first.kind() == Kind::String && !first.is_list()).then_some(first)
}

fn parse_message(descriptor: MessageDescriptor, text: &str) -> Result<DynamicMessage, String> {
    match descriptor.full_name() {
        DURATION => Ok(well_known(descriptor, &quoron_proto::time::proto_duration(parse_duration(text)?))),
        TIMESTAMP => match Timestamp::from_str(text) {
            Ok(time) => Ok(well_known(descriptor, &time)),
            Err(_) => Err(format!("expected a time such as 2027-03-01T09:00:00Z, not {text:?}")),
        },
        _ => {
            let field = bare_field(&descriptor).ok_or_else(|| expected_fields(&descriptor))?;
            let mut message = DynamicMessage::new(descriptor);
            message.set_field(&field, Value::String(text.to_owned()));
            Ok(message)
        }
    }
}

fn well_known(descriptor: MessageDescriptor, value: &impl Name) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor);
    message.transcode_from(value).expect("the value is of the descriptor's type");
    message
}

fn format_message(descriptor: &MessageDescriptor, message: &DynamicMessage) -> Option<String> {
    match descriptor.full_name() {
        DURATION => Some(format_duration(message.transcode_to::<prost_types::Duration>().ok()?.try_into().ok()?)),
        TIMESTAMP => Some(message.transcode_to::<Timestamp>().ok()?.to_string()),
        _ => {
            let field =
                bare_field(descriptor).filter(|field| message.has_field(field) && message.fields().count() == 1)?;
            Some(message.get_field(&field).as_str()?.to_owned())
        }
    }
}

pub(crate) fn expected_fields(message: &MessageDescriptor) -> String {
    let names: Vec<String> = message.fields().take(3).map(|field| format!("`{}:`", field.name())).collect();
    format!("expected fields such as {}", names.join(", "))
}

#[cfg(test)]
mod tests {
    use quoron_proto::reflect::descriptor;
    use quoron_proto::v1::{GetRunRequest, Run, RunState, RunTasksResponse, Settings, Task};

    use super::*;

    fn field<M: Name>(name: &str) -> FieldDescriptor {
        descriptor::<M>().get_field_by_name(name).unwrap()
    }

    fn tidy(field: &FieldDescriptor, text: &str) -> Result<String, String> {
        parse(field, text).map(|value| format(field, &value).unwrap())
    }

    #[test]
    fn enums_take_short_and_full_names() {
        let state = field::<Run>("state");
        for text in ["failed", "FAILED", "RUN_STATE_FAILED", "4"] {
            assert_eq!(parse(&state, text), Ok(Value::EnumNumber(RunState::Failed.into())));
            assert_eq!(tidy(&state, text).unwrap(), "failed");
        }
        assert!(parse(&state, "faild").unwrap_err().contains("did you mean `failed`?"));
    }

    #[test]
    fn sizes_and_durations_take_units() {
        let (budget, jitter) = (field::<Settings>("log_budget_bytes"), field::<Task>("jitter"));
        for (text, tidied) in [("512MiB", "512MiB"), ("1.5 GiB", "1536MiB"), ("1kB", "1000"), ("0", "0")] {
            assert_eq!(tidy(&budget, text).unwrap(), tidied);
        }
        for (text, tidied) in [("150m", "2h30m"), ("1.500s", "1s500ms"), ("0", "0s"), ("0.000000001s", "1ns")] {
            assert_eq!(tidy(&jitter, text).unwrap(), tidied);
        }
        for text in ["-1", "99999999999TiB", "lots", ""] {
            assert!(parse(&budget, text).is_err() && parse(&jitter, text).is_err(), "{text}");
        }
        assert_eq!(tidy(&field::<Task>("keep"), "1500.0").unwrap(), "1500");
        assert!(parse(&jitter, "10").is_err());
        assert!(parse(&jitter, "5M").unwrap_err().contains("minutes or months"));
    }

    #[test]
    fn a_bare_string_names_a_task() {
        assert_eq!(tidy(&field::<RunTasksResponse>("runs"), "load").unwrap(), "load");
        let request = parse_message(descriptor::<GetRunRequest>(), "load").unwrap();
        assert_eq!(request.transcode_to::<GetRunRequest>().unwrap().task, "load");
        assert!(parse(&field::<Task>("steps"), "date").unwrap_err().contains("`shell:`"));
    }
}
