//! Runs along one time axis, a row for each task or policy.

use std::ops::RangeInclusive;

use quoron_engine::time::{Micros, micros, stamp};
use quoron_proto::v1::Run;

use crate::cli::print::time;

const WIDTH: usize = 80;

/// Later ones are drawn over earlier ones.
const MARKS: [char; 5] = [' ', '·', '█', '▓', 'x'];
const WAITING: usize = 1;
const RUNNING: usize = 2;
const SEVERAL: usize = 3;
const DROPPED: usize = 4;

pub fn draw(rows: &[(&str, Vec<&Run>)]) -> String {
    let all = || rows.iter().flat_map(|(_, runs)| runs);
    let start = all().map(|run| micros(run.scheduled_time)).min().unwrap_or(0);
    let end = all().map(|run| micros(run.end_time)).max().unwrap_or(0).max(start + 1);
    let column =
        |time: Micros| ((i128::from(time - start) * WIDTH as i128 / i128::from(end - start)) as usize).min(WIDTH - 1);
    let span = |from: Micros, to: Micros| column(from)..=column((to - 1).max(from));
    let indent = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);

    let mut text = String::new();
    for (name, runs) in rows {
        let mut cells = [0; WIDTH];
        let mut mark = |columns: RangeInclusive<usize>, mark: usize| {
            cells[columns].iter_mut().for_each(|cell| *cell = mark.max(*cell))
        };
        let mut ran: Vec<&&Run> = runs.iter().filter(|run| run.start_time.is_some()).collect();
        ran.sort_by_key(|run| (&run.task, micros(run.start_time)));
        for of_task in ran.chunk_by(|a, b| a.task == b.task) {
            let mut busy_until = Micros::MIN;
            for run in of_task {
                let (began, ended) = (micros(run.start_time), micros(run.end_time));
                mark(span(micros(run.scheduled_time), began), WAITING);
                mark(span(began, ended), RUNNING);
                if began < busy_until {
                    mark(span(began, ended.min(busy_until)), SEVERAL);
                }
                busy_until = busy_until.max(ended);
            }
        }
        for fires in runs.iter().filter_map(|run| run.dropped) {
            mark(column(micros(fires.first_time))..=column(micros(fires.last_time)), DROPPED);
        }
        text += &format!("{name:indent$} │{}│\n", cells.map(|cell| MARKS[cell]).iter().collect::<String>());
    }
    let (from, length) = (time::full(Some(stamp(start))), time::took(Some(stamp(start)), Some(stamp(end))));
    text + &format!(
        "{:indent$}  {length} from {from}\n{:indent$}  █ running  ▓ beside itself  · waiting  x dropped\n",
        "", ""
    )
}

#[cfg(test)]
mod tests {
    use quoron_proto::v1::DroppedFires;

    use super::*;

    #[test]
    fn waits_overlaps_and_drops_are_drawn_where_they_happen() {
        let at = |time: i64| Some(stamp(time));
        let run = |fire, start, end| Run {
            scheduled_time: at(fire),
            start_time: at(start),
            end_time: at(end),
            ..Run::default()
        };
        let fires = DroppedFires { first_time: at(10), last_time: at(10), ..DroppedFires::default() };
        let runs = [
            run(0, 2, 6),
            run(4, 4, 8),
            run(79, 79, 80),
            Run { dropped: Some(fires), scheduled_time: at(10), ..Run::default() },
        ];
        assert!(draw(&[("a", runs.iter().collect())]).starts_with("a │··██▓▓██  x "));
    }
}
