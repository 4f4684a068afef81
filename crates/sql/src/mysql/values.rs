//! Values on their way to MySQL and back.

use chrono::{Datelike, Timelike};
use mysql_async::consts::ColumnType;
use mysql_async::{Column, Row, Value as MySqlValue};
use quoron_template::{Place, Value};

use crate::driver::Work;
use crate::report::{show, show_binary};

pub(super) fn render(work: &Work) -> String {
    work.statement.render(|index| match work.values[index] {
        // MySQL's times have no zone, and are read in the session's.
        Value::Time(_) => "CONVERT_TZ(?, '+00:00', @@session.time_zone)".into(),
        // Arithmetic on text is done in floating point.
        Value::Text(text)
            if let (Place::Operand, Some(scale)) = (work.statement.parameters[index].place, scale(text)) =>
        {
            format!("CAST(? AS DECIMAL(65, {scale}))")
        }
        _ => "?".into(),
    })
}

/// The number of digits after the point, if the text is a plain number that a `DECIMAL` can hold.
fn scale(text: &str) -> Option<usize> {
    const MAX_DIGITS: usize = 30;
    let unsigned = text.trim_prefix('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let fits = |digits: &str| digits.len() <= MAX_DIGITS && digits.bytes().all(|digit| digit.is_ascii_digit());
    (!whole.is_empty() && fits(whole) && fits(fraction)).then_some(fraction.len())
}

pub(super) fn bind(work: &Work) -> Vec<MySqlValue> {
    let bind_one = |(value, place): (&&Value, Place)| match value {
        Value::Null => MySqlValue::NULL,
        Value::Integer(number) => MySqlValue::Int(*number),
        Value::Text(text) if let (Place::RowCount, Ok(count)) = (place, text.parse()) => MySqlValue::Int(count),
        Value::Text(text) | Value::Date(text) => text.into(),
        Value::Time(time) => MySqlValue::Date(
            time.year() as u16,
            time.month() as u8,
            time.day() as u8,
            time.hour() as u8,
            time.minute() as u8,
            time.second() as u8,
            time.timestamp_subsec_micros(),
        ),
    };
    work.values.iter().zip(work.statement.parameters.iter().map(|parameter| parameter.place)).map(bind_one).collect()
}

pub(super) fn show_row(row: &Row) -> Vec<String> {
    let columns = row.columns_ref().iter().enumerate();
    columns.map(|(index, column)| show_value(row.as_ref(index).unwrap_or(&MySqlValue::NULL), column)).collect()
}

fn show_value(value: &MySqlValue, column: &Column) -> String {
    // A statement with parameters is answered in binary. Its times are shown as the server would write them.
    let clock = |hours: u64, minutes: u8, seconds: u8, micros: u32| {
        let fraction = format!(".{micros:06}");
        let fraction = fraction.get(..=column.decimals().into()).unwrap_or(&fraction).trim_end_matches('.');
        format!("{hours:02}:{minutes:02}:{seconds:02}{fraction}")
    };
    match value {
        MySqlValue::Bytes(bytes) if column.column_type() == ColumnType::MYSQL_TYPE_BIT => show_binary(bytes),
        MySqlValue::Bytes(bytes) if str::from_utf8(bytes).is_err() => show_binary(bytes),
        MySqlValue::Bytes(text) => show(Some(text)),
        MySqlValue::Date(year, month, day, ..) if column.column_type() == ColumnType::MYSQL_TYPE_DATE => {
            format!("{year:04}-{month:02}-{day:02}")
        }
        &MySqlValue::Date(year, month, day, hour, minute, second, micros) => {
            format!("{year:04}-{month:02}-{day:02} {}", clock(hour.into(), minute, second, micros))
        }
        &MySqlValue::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let sign = if is_negative { "-" } else { "" };
            format!("{sign}{}", clock(u64::from(days) * 24 + u64::from(hours), minutes, seconds, micros))
        }
        other => other.as_sql(true).trim_matches('\'').into(),
    }
}
