//! Samples, and how they stand against a goal.

/// Something that is measured.
#[derive(Clone, Copy)]
pub struct Metric {
    pub title: &'static str,
    pub unit: &'static str,
    pub goal: Goal,
}

impl Metric {
    pub fn titled(title: String, unit: &'static str, goal: Goal) -> Self {
        Self { title: title.leak(), unit, goal }
    }
}

#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(Bound),
    AtLeast(Bound),
    /// The figure only explains another.
    None,
}

#[derive(Clone, Copy)]
pub enum Bound {
    Fixed(f64),
    /// A multiple of the best peer's median in the same run.
    TimesPeer(f64),
    /// This much more than that median.
    PlusPeer(f64),
}

/// Whose samples they are.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Quoron,
    Peer(&'static str),
    /// The same work with no scheduler. It is shown, and sets no goal.
    Floor(&'static str),
}

pub struct Series {
    pub subject: Subject,
    /// Sorted, and never empty.
    pub samples: Vec<f64>,
}

impl Series {
    pub fn median(&self) -> f64 {
        let count = self.samples.len();
        self.samples[(count - 1) / 2].midpoint(self.samples[count / 2])
    }

    pub fn range(&self) -> (f64, f64) {
        (self.samples[0], self.samples[self.samples.len() - 1])
    }
}

pub struct Row {
    pub metric: Metric,
    pub series: Vec<Series>,
}

pub struct Verdict {
    pub goal: f64,
    /// Quoron's median over the goal.
    pub ratio_to_goal: f64,
    /// Quoron's median over the best peer's.
    pub ratio_to_peer: Option<f64>,
    pub met: bool,
}

impl Row {
    /// `None` if there is no goal, or samples that it needs are missing.
    pub fn verdict(&self) -> Option<Verdict> {
        let ours = self.series.iter().find(|series| series.subject == Subject::Quoron)?.median();
        let peers = self.series.iter().filter(|series| matches!(series.subject, Subject::Peer(_))).map(Series::median);
        let (bound, better): (_, fn(f64, f64) -> f64) = match self.metric.goal {
            Goal::AtMost(bound) => (bound, f64::min),
            Goal::AtLeast(bound) => (bound, f64::max),
            Goal::None => return None,
        };
        let peer = peers.reduce(better);
        let goal = match bound {
            Bound::Fixed(value) => value,
            Bound::TimesPeer(factor) => factor * peer?,
            Bound::PlusPeer(margin) => margin + peer?,
        };
        let ratio_to_peer = peer.filter(|&peer| peer > 0.0).map(|peer| ours / peer);
        Some(Verdict { goal, ratio_to_goal: ours / goal, ratio_to_peer, met: better(ours, goal) == ours })
    }
}

/// What all rounds of a workload measured.
#[derive(Default)]
pub struct Figures {
    pub rows: Vec<Row>,
    /// The checks that did not hold.
    pub failures: Vec<String>,
}

impl Figures {
    /// Keeps a failure for the end, so that a long workload still gives its other figures.
    pub fn go_on_after(&mut self, outcome: anyhow::Result<()>) {
        self.failures.extend(outcome.err().map(|error| format!("{error:#}")));
    }

    pub fn record(&mut self, metric: Metric, subject: Subject, value: f64) {
        let row = entry(&mut self.rows, |row| row.metric.title == metric.title, Row { metric, series: Vec::new() });
        let series =
            entry(&mut row.series, |series| series.subject == subject, Series { subject, samples: Vec::new() });
        series.samples.insert(series.samples.partition_point(|&sample| sample < value), value);
    }
}

/// The wanted item, or else the new one, which is added.
pub fn entry<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool, new: T) -> &mut T {
    let index = items.iter().position(wanted).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    &mut items[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(goal: Goal) -> (f64, f64, bool) {
        let metric = Metric { title: "title", unit: "ms", goal };
        let mut figures = Figures::default();
        for value in [90.0, 1.0, 5.0, 3.0] {
            figures.record(metric, Subject::Quoron, value);
        }
        figures.record(metric, Subject::Peer("low"), 10.0);
        figures.record(metric, Subject::Peer("high"), 20.0);
        figures.record(metric, Subject::Floor("floor"), 0.1);
        let verdict = figures.rows[0].verdict().unwrap();
        (verdict.goal, verdict.ratio_to_goal, verdict.met)
    }

    #[test]
    fn the_median_is_judged_against_the_best_peer() {
        assert_eq!(judge(Goal::AtMost(Bound::TimesPeer(0.5))), (5.0, 0.8, true));
        assert_eq!(judge(Goal::AtLeast(Bound::TimesPeer(2.0))), (40.0, 0.1, false));
        assert_eq!(judge(Goal::AtMost(Bound::PlusPeer(6.0))), (16.0, 0.25, true));
        assert_eq!(judge(Goal::AtMost(Bound::Fixed(2.0))), (2.0, 2.0, false));
    }
}
