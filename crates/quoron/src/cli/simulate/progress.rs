//! A line that says how far a long simulation has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use quoron_engine::simulation::Progress;

/// A simulation that ends sooner shows nothing.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// Shows the progress of `work` if standard error is a terminal.
pub fn with_progress<T>(work: impl FnOnce(Progress) -> T) -> T {
    if io::stderr().is_terminal() { show(io::stderr(), QUIET_TIME, work) } else { work(&mut drop) }
}

fn show<T>(mut terminal: impl Write, quiet_time: Duration, work: impl FnOnce(Progress) -> T) -> T {
    let line = |percent: u8| format!("Simulating: {percent:3}%");
    let (began, mut shown) = (Instant::now(), None);
    let outcome = work(&mut |share| {
        let percent = (share * 100.0) as u8;
        if shown != Some(percent) && began.elapsed() >= quiet_time {
            shown = Some(percent);
            let _ = write!(terminal, "\r{}", line(percent));
        }
    });
    if let Some(percent) = shown {
        let _ = write!(terminal, "\r{}\r", " ".repeat(line(percent).len()));
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_percentage_is_shown_once_and_the_line_is_wiped() {
        let shown = |quiet_time| {
            let mut terminal = Vec::new();
            show(&mut terminal, quiet_time, |progress| [0.25, 0.251, 1.0].into_iter().for_each(progress));
            String::from_utf8(terminal).unwrap()
        };
        assert_eq!(shown(Duration::ZERO), "\rSimulating:  25%\rSimulating: 100%\r                \r");
        assert_eq!(shown(Duration::MAX), "");
    }
}
