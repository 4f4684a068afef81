//! The shape of a graph of numbered jobs.

use anyhow::{Result, ensure};

use crate::clock::Time;

pub struct Graph {
    /// Each job's parents, which have lower numbers than it has.
    pub parents: Vec<Vec<usize>>,
}

/// When a job ran.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

impl Graph {
    pub fn chain(size: usize) -> Self {
        Self { parents: (0..size).map(|job| job.checked_sub(1).into_iter().collect()).collect() }
    }

    /// One root, `width` children, and a sink that follows them all.
    pub fn fan(width: usize) -> Self {
        Self { parents: [vec![vec![]], vec![vec![0]; width], vec![(1..=width).collect()]].concat() }
    }

    pub fn size(&self) -> usize {
        self.parents.len()
    }

    /// The jobs that nothing follows.
    pub fn leaves(&self) -> Vec<usize> {
        let mut followed = vec![false; self.size()];
        for &parent in self.parents.iter().flatten() {
            followed[parent] = true;
        }
        (0..self.size()).filter(|&job| !followed[job]).collect()
    }

    /// Fails if a job started before `due`, or before a parent had ended.
    pub fn check_order(&self, due: Time, spans: &[Span]) -> Result<()> {
        ensure!(spans.len() == self.size(), "{} of {} jobs ran", spans.len(), self.size());
        for (job, (parents, span)) in self.parents.iter().zip(spans).enumerate() {
            ensure!(span.start >= due, "job {job} started early");
            for &parent in parents {
                ensure!(span.start >= spans[parent].end, "job {job} started before its parent {parent} had ended");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn spans(seconds: &[(i64, i64)]) -> Vec<Span> {
        let time = |second| Time::from_timestamp(second, 0).unwrap();
        seconds.iter().map(|&(start, end)| Span { start: time(start), end: time(end) }).collect()
    }

    #[test]
    fn a_job_out_of_order_is_caught() {
        let check = |seconds| Graph::fan(2).check_order(Time::UNIX_EPOCH, &spans(seconds)).map_err(|e| e.to_string());
        assert_eq!(check(&[(0, 1), (1, 2), (1, 3), (3, 4)]), Ok(()));
        let hasty = check(&[(0, 1), (1, 2), (1, 3), (2, 4)]);
        assert_eq!(hasty.unwrap_err(), "job 3 started before its parent 2 had ended");
        assert_eq!(check(&[(-1, 1), (1, 2), (1, 3), (3, 4)]).unwrap_err(), "job 0 started early");
    }
}
