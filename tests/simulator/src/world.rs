//! All that exists in one seed, and the order in which things happen to it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use fastrand::Rng;
use quoron_engine::time::{MILLISECOND, Micros, SECOND};

use crate::check::Record;
use crate::client::Request;
use crate::faults::Climate;
use crate::host::Host;
use crate::leader::Cluster;
use crate::network::Wire;
use crate::steps::Work;
use crate::tally::{Count, Tally};

/// The true time of day when `now` is zero: 2027-01-04 00:00 UTC.
pub const MIDNIGHT: Micros = 1_799_020_800 * SECOND;
/// Far more than any seed needs.
const MAX_EVENTS: u64 = 2_000_000;

/// An error says which promise is broken, and how.
pub type Verdict<T = ()> = Result<T, String>;
type Event = Box<dyn FnOnce(&mut World) -> Verdict>;

/// Adds a line to the trace.
macro_rules! trace {
    ($world:expr, $($words:tt)*) => {
        if let Some(trace) = &mut $world.trace {
            trace(format!("{:>10} {}", $crate::world::Seconds($world.now).to_string(), format_args!($($words)*)));
        }
    };
}
pub(crate) use trace;

pub struct Seconds(pub Micros);

impl fmt::Display for Seconds {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.3}s", self.0 as f64 / SECOND as f64)
    }
}

pub struct World {
    /// True time, which every monotonic clock follows.
    pub now: Micros,
    pub random: Rng,
    pub climate: Climate,
    pub cluster: Cluster,
    pub hosts: Vec<Host>,
    /// By link id.
    pub wires: Vec<Wire>,
    pub work: Work,
    pub requests: Vec<Request>,
    pub record: Record,
    pub tally: Tally,
    pub trace: Option<Box<dyn FnMut(String)>>,
    /// By time, then in the order of their making.
    events: BTreeMap<(Micros, u64), Event>,
    events_made: u64,
}

impl World {
    pub fn new(seed: u64, trace: Option<Box<dyn FnMut(String)>>) -> Self {
        let mut random = Rng::with_seed(seed);
        let climate = Climate::draw(&mut random);
        Self {
            now: 0,
            hosts: (0..climate.agents).map(|index| Host::draw(index, &mut random)).collect(),
            random,
            climate,
            cluster: Cluster::default(),
            wires: Vec::new(),
            work: Work::default(),
            requests: Vec::new(),
            record: Record::default(),
            tally: Tally::default(),
            trace,
            events: BTreeMap::new(),
            events_made: 0,
        }
    }

    pub fn play(&mut self) -> Verdict {
        self.tally.note(Count::Seeds);
        trace!(self, "{:?}", self.climate);
        self.elect()?;
        (0..self.hosts.len()).try_for_each(|agent| self.start_agent(agent))?;
        self.set_up()?;
        self.after(SECOND, Self::cause_trouble);
        self.after(SECOND, Self::keep_editing);
        self.pass(self.climate.length)?;
        self.heal()
    }

    pub fn pass(&mut self, length: Micros) -> Verdict {
        let end = self.now + length;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            self.tally.note(Count::Events);
            next.remove()(self)?;
            if self.events_made > MAX_EVENTS {
                return Err("progress: the cluster is busy without end".to_owned());
            }
        }
        self.now = end;
        Ok(())
    }

    pub fn at(&mut self, time: Micros, event: impl FnOnce(&mut Self) -> Verdict + 'static) {
        self.events_made += 1;
        self.events.insert((time.max(self.now), self.events_made), Box::new(event));
    }

    pub fn after(&mut self, wait: Micros, event: impl FnOnce(&mut Self) -> Verdict + 'static) {
        self.at(self.now + wait, event);
    }

    pub fn milliseconds(&mut self, range: Range<Micros>) -> Micros {
        self.random.i64(range.start * MILLISECOND..range.end * MILLISECOND)
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    /// Never, once the world is healed.
    pub fn unlucky(&mut self, odds: u32) -> bool {
        !self.climate.healed && self.one_in(odds)
    }
}
