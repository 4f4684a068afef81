//! A graph whose jobs claim from one pool, and what its finish time is compared with.

use anyhow::{Result, ensure};

use crate::graph::{Graph, Span};
use crate::jobs::greatest;

pub struct Budgeted {
    pub graph: Graph,
    /// Each job's, and none above the capacity.
    pub claims: Vec<u32>,
    pub capacity: u32,
}

impl Budgeted {
    /// Fails if the jobs that ran at any moment claimed more than the capacity.
    pub fn check_budget(&self, spans: &[Span]) -> Result<()> {
        for moment in spans.iter().map(|span| span.start) {
            let running = spans.iter().zip(&self.claims).filter(|(span, _)| (span.start..span.end).contains(&moment));
            let used: u32 = running.map(|(_, claim)| claim).sum();
            ensure!(used <= self.capacity, "{used} of a pool of {} were in use at {moment}", self.capacity);
        }
        Ok(())
    }

    /// The larger of the critical path and work ÷ capacity. No order finishes sooner.
    pub fn floor(&self, durations: &[f64]) -> f64 {
        let mut ends = Vec::new();
        for (parents, duration) in self.graph.parents.iter().zip(durations) {
            ends.push(greatest(parents.iter().map(|&parent| ends[parent])) + duration);
        }
        let work: f64 = durations.iter().zip(&self.claims).map(|(duration, &claim)| duration * f64::from(claim)).sum();
        greatest(ends).max(work / f64::from(self.capacity))
    }

    /// The finish time if jobs start, at no cost, in the order in which they became ready. One that fits passes one
    /// that does not.
    pub fn first_come_first_served(&self, durations: &[f64]) -> f64 {
        let mut ended = vec![false; self.graph.size()];
        let mut blocked: Vec<_> = (0..self.graph.size()).collect();
        let (mut ready, mut running) = (Vec::new(), Vec::new());
        let (mut now, mut free) = (0.0, self.capacity);
        loop {
            ready.extend(blocked.extract_if(.., |job| self.graph.parents[*job].iter().all(|&parent| ended[parent])));
            ready.retain(|&job| {
                let fits = self.claims[job] <= free;
                if fits {
                    free -= self.claims[job];
                    running.push((now + durations[job], job));
                }
                !fits
            });
            running.sort_by(|one, other| other.0.total_cmp(&one.0));
            let Some((end, job)) = running.pop() else { return now };
            (now, ended[job]) = (end, true);
            free += self.claims[job];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::tests::spans;

    fn fan(capacity: u32) -> Budgeted {
        Budgeted { graph: Graph::fan(3), claims: vec![2, 1, 2, 1, 2], capacity }
    }

    #[test]
    fn finish_times_are_those_worked_out_by_hand() {
        let durations = [1.0, 2.0, 3.0, 4.0, 1.0];
        let finish = |capacity| (fan(capacity).floor(&durations), fan(capacity).first_come_first_served(&durations));
        assert_eq!(finish(2), (8.0, 9.0));
        assert_eq!(finish(3), (6.0, 8.0));
        assert_eq!(finish(4), (6.0, 6.0));
    }

    #[test]
    fn an_exceeded_budget_is_caught() {
        let spans = spans(&[(0, 1), (1, 3), (1, 4), (3, 7), (7, 8)]);
        assert!(fan(3).check_budget(&spans).is_ok());
        assert!(fan(2).check_budget(&spans).unwrap_err().to_string().starts_with("3 of a pool of 2"));
    }
}
