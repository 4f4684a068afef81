//! A line on a terminal that says how far a long command has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// A command that ends sooner shows nothing.
const QUIET_TIME: Duration = Duration::from_millis(500);
const REDRAW_PERIOD: Duration = Duration::from_millis(100);
const WIPE: &str = "\r\x1b[K";

/// The line goes when this is dropped.
pub struct Progress<W: Write = io::Stderr> {
    terminal: Option<W>,
    next_draw: Instant,
    is_shown: bool,
}

impl Progress {
    pub fn new() -> Self {
        let terminal = Some(io::stderr()).filter(IsTerminal::is_terminal);
        Self { terminal, next_draw: Instant::now() + QUIET_TIME, is_shown: false }
    }
}

impl<W: Write> Progress<W> {
    pub fn show(&mut self, line: std::fmt::Arguments) {
        if let Some(terminal) = self.terminal.as_mut().filter(|_| Instant::now() >= self.next_draw) {
            (self.next_draw, self.is_shown) = (Instant::now() + REDRAW_PERIOD, true);
            let _ = write!(terminal, "{WIPE}{line}");
        }
    }
}

impl<W: Write> Drop for Progress<W> {
    fn drop(&mut self) {
        if let Some(terminal) = self.terminal.as_mut().filter(|_| self.is_shown) {
            let _ = write!(terminal, "{WIPE}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_shown_only_after_the_quiet_time_and_then_wiped() {
        let shown = |quiet_time| {
            let mut terminal = Vec::new();
            Progress { terminal: Some(&mut terminal), next_draw: Instant::now() + quiet_time, is_shown: false }
                .show(format_args!("25%"));
            String::from_utf8(terminal).unwrap()
        };
        assert_eq!(shown(Duration::ZERO), format!("{WIPE}25%{WIPE}"));
        assert_eq!(shown(Duration::from_secs(3600)), "");
    }
}
