//! Keeps a bounded account of what statements returned, however much that is.

use prost::Message;
use quoron_proto::v1::{Row, StatementResult};
use quoron_template::{Effect, Statement};

use crate::{End, Outcome};

const MAX_ROWS: usize = 10;
const MAX_NOTICES: usize = 20;
const MAX_VALUE_BYTES: usize = 256;
const MAX_NOTICE_BYTES: usize = 512;
const MAX_COMMAND_BYTES: usize = 32;
/// The results before the last keep their details up to the first of these sizes, and their counts up to the second.
const DETAILED_BYTES: usize = 4096;
const COUNTED_BYTES: usize = 6144;
const TOTAL_BYTES: usize = 8192;
/// A result's tag and length within a message.
const FRAMING_BYTES: usize = 4;

pub(crate) fn clip(text: &[u8], max_bytes: usize) -> String {
    let mut clipped = String::from_utf8_lossy(&text[..text.len().min(max_bytes + 4)]).into_owned();
    if clipped.len() > max_bytes {
        clipped.truncate(clipped.floor_char_boundary(max_bytes));
        clipped.push('…');
    }
    clipped
}

/// A value as it is shown in a row.
pub(crate) fn show(value: Option<&[u8]>) -> String {
    value.map_or_else(|| "NULL".into(), |text| clip(text, MAX_VALUE_BYTES))
}

/// A binary value as it is shown in a row.
pub(crate) fn show_binary(bytes: &[u8]) -> String {
    let digits = hex::encode(&bytes[..bytes.len().min(MAX_VALUE_BYTES)]);
    show(Some(format!("\\x{digits}").as_bytes()))
}

/// What one statement returned. Of several result sets, the first is shown and all are counted.
#[derive(Default)]
pub(crate) struct Capture {
    result: StatementResult,
    result_sets: usize,
    keeps_all_rows: bool,
    /// The database's count, which means something only for statements that write.
    pub count: Option<u64>,
}

impl Capture {
    /// For our own queries, which limit their rows themselves.
    pub fn unlimited() -> Self {
        Capture { keeps_all_rows: true, ..Capture::default() }
    }

    /// An empty one of the same kind.
    pub fn fresh(&self) -> Self {
        Capture { keeps_all_rows: self.keeps_all_rows, ..Capture::default() }
    }

    pub fn start_result_set(&mut self, columns: Vec<String>) {
        self.result_sets += 1;
        if self.result_sets == 1 {
            self.result.columns = columns;
        }
    }

    /// Counts a row, and reads it only if it will be shown.
    pub fn row(&mut self, values: impl FnOnce() -> Vec<String>) {
        self.result.rows_returned += 1;
        if self.result_sets <= 1 && (self.keeps_all_rows || self.result.rows.len() < MAX_ROWS) {
            self.result.rows.push(Row { values: values() });
        }
    }

    /// Prints at once, as notices are a long statement's only sign of life.
    pub fn notice(&mut self, text: &str, output: &dyn Fn(&[u8])) {
        output(format!("{text}\n").as_bytes());
        if self.result.notices.len() < MAX_NOTICES {
            self.result.notices.push(clip(text.as_bytes(), MAX_NOTICE_BYTES));
        }
    }

    pub fn rows_returned(&self) -> u64 {
        self.result.rows_returned
    }

    pub fn into_rows(self) -> Vec<Vec<String>> {
        self.result.rows.into_iter().map(|row| row.values).collect()
    }

    pub fn first_row(self) -> Option<Vec<String>> {
        self.into_rows().into_iter().next()
    }
}

pub(crate) struct Report<'a> {
    output: &'a (dyn Fn(&[u8]) + Sync),
    earlier: Vec<StatementResult>,
    earlier_bytes: usize,
    last: Option<StatementResult>,
    pub changes: Option<u64>,
}

impl<'a> Report<'a> {
    pub fn new(output: &'a (dyn Fn(&[u8]) + Sync)) -> Self {
        Report { output, earlier: Vec::new(), earlier_bytes: 0, last: None, changes: Some(0) }
    }

    pub fn add(&mut self, number: u32, statement: &Statement, mut capture: Capture, succeeded: bool) {
        if !succeeded && capture.rows_returned() == 0 {
            // A database names the columns before it has done the work. Alone they would read as an empty result.
            capture.result.columns.clear();
        }
        let counts = succeeded && matches!(statement.effect, Effect::Counted | Effect::PartlyCounted);
        let result = StatementResult {
            statement: number,
            command: clip(statement.command.as_bytes(), MAX_COMMAND_BYTES),
            rows_affected: capture.count.filter(|_| counts),
            ..capture.result
        };
        let changes = match statement.effect {
            Effect::Nothing => Some(0),
            Effect::Counted => result.rows_affected,
            Effect::PartlyCounted => result.rows_affected.filter(|&rows| rows > 0),
            Effect::Unknown => None,
        };
        self.changes = self.changes.zip(changes).map(|(sum, rows)| sum.saturating_add(rows));
        if succeeded {
            (self.output)(describe(&result).as_bytes());
        }
        if let Some(mut previous) = self.last.replace(result)
            && self.earlier_bytes < COUNTED_BYTES
        {
            shrink(&mut previous, DETAILED_BYTES.saturating_sub(self.earlier_bytes));
            self.earlier_bytes += previous.encoded_len() + FRAMING_BYTES;
            self.earlier.push(previous);
        }
    }

    pub fn finish(mut self, end: End) -> Outcome {
        if let Some(mut last) = self.last {
            shrink(&mut last, TOTAL_BYTES - FRAMING_BYTES - self.earlier_bytes);
            self.earlier.push(last);
        }
        Outcome {
            changes: self.changes.filter(|_| end == End::Succeeded),
            end,
            statements: self.earlier,
            diagnosis: String::new(),
        }
    }
}

fn shrink(result: &mut StatementResult, max_bytes: usize) {
    while result.encoded_len() > max_bytes {
        if result.rows.pop().is_none()
            && std::mem::take(&mut result.columns).is_empty()
            && result.notices.pop().is_none()
        {
            return;
        }
    }
}

fn describe(result: &StatementResult) -> String {
    let rows = |count| if count == 1 { "1 row".into() } else { format!("{count} rows") };
    let summary = match result.rows_affected {
        Some(count) => format!("{} affected", rows(count)),
        None if result.columns.is_empty() && result.rows_returned == 0 => "done".into(),
        None => rows(result.rows_returned),
    };
    let mut text = format!("{}: {summary}\n", result.command);
    if !result.rows.is_empty() {
        let lines = std::iter::once(&result.columns).chain(result.rows.iter().map(|row| &row.values));
        text.extend(lines.filter(|line| !line.is_empty()).map(|line| format!("  {}\n", line.join(" | "))));
    }
    let hidden = result.rows_returned - result.rows.len() as u64;
    if hidden > 0 {
        text += &format!("  … and {hidden} more\n");
    }
    text
}
