//! Aligned columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

/// A longer cell is cut, except in the last column, and in the first, which names the row.
const MAX_CELL_CHARACTERS: usize = 60;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let mut table = Self::default();
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: &[impl AsRef<str>]) {
        let cell = |(column, text): (usize, &str)| {
            let mut text = super::escaped(text, &[]);
            let cut = text.char_indices().nth(MAX_CELL_CHARACTERS).filter(|_| column > 0 && column + 1 < cells.len());
            if let Some((end, _)) = cut {
                text.replace_range(end.., "…");
            }
            text
        };
        self.rows.push(cells.iter().map(AsRef::as_ref).enumerate().map(cell).collect());
    }

    /// A row with `-` in its empty cells.
    pub fn dashed_row(&mut self, cells: &[&str]) {
        self.row(&cells.iter().map(|&cell| if cell.is_empty() { "-" } else { cell }).collect::<Vec<_>>());
    }

    /// A label and its value, unless that is empty.
    pub fn fact(&mut self, label: &str, value: impl AsRef<str>) {
        if !value.as_ref().is_empty() {
            self.row(&[label, value.as_ref()]);
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.rows.iter().map(Vec::len).max().unwrap_or(0)];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        for row in &self.rows {
            let mut line = String::new();
            for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
                line += cell;
                if column + 1 < row.len() {
                    line += &" ".repeat(width - cell.width() + 2);
                }
            }
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_by_width_and_hold_no_control_characters() {
        let mut table = Table::new(&["NAME", "NOTE"]);
        table.row(&["日本語", "a\u{1b}[2J\n\u{9b}\u{202e}"]);
        table.row(&["x", ""]);
        assert_eq!(table.to_string(), "NAME    NOTE\n日本語  a\\u{1b}[2J\\n\\u{9b}\\u{202e}\nx\n");
    }
}
