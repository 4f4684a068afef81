//! Reports that the leader has yet to acknowledge.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use quoron_proto::agent::Report;

use crate::Error;
use crate::clock::Moment;
use crate::spool::{Batches, Saved, Spool};

/// How long a report may wait for its acknowledgement in memory alone.
const SAVE_AFTER: Duration = Duration::from_millis(200);

struct Entry {
    report: Report,
    added: Moment,
    batch: Option<u64>,
    saved: Option<Saved>,
}

pub struct Outbox {
    /// By serial number, and so oldest first.
    entries: BTreeMap<u64, Entry>,
    /// Fence, step and serial number of each entry.
    index: BTreeSet<(u64, u32, u64)>,
    next_serial: u64,
    /// The entries before this serial number are in the spool.
    first_unsaved: u64,
    /// How many entries each batch of the spool still has.
    batch_sizes: HashMap<u64, usize>,
    spool: Spool,
}

impl Outbox {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        Spool::open(path).map(|(spool, batches)| Self::new(spool, batches))
    }

    /// `batches` are what earlier sessions left in the spool.
    pub fn new(spool: Spool, batches: Batches) -> Self {
        let batch_sizes = batches.iter().map(|(batch, reports)| (*batch, reports.len())).collect();
        let (entries, index) = Default::default();
        let mut outbox = Self { entries, index, next_serial: 0, first_unsaved: 0, batch_sizes, spool };
        for (batch, reports) in batches {
            reports.into_iter().for_each(|report| outbox.insert(report, Some(batch), None));
        }
        outbox.first_unsaved = outbox.next_serial;
        outbox
    }

    pub fn add(&mut self, report: Report, saved: Saved) {
        self.insert(report, None, Some(saved));
    }

    fn insert(&mut self, report: Report, batch: Option<u64>, saved: Option<Saved>) {
        let step = report.result.as_ref().map_or(0, |result| result.step);
        self.index.insert((report.fence, step, self.next_serial));
        self.entries.insert(self.next_serial, Entry { report, added: Moment::now(), batch, saved });
        self.next_serial += 1;
    }

    /// Forgets an attempt's reports up to and including `step`.
    pub fn acknowledge(&mut self, fence: u64, step: u32) {
        for (_, _, serial) in self.index.extract_if((fence, 0, 0)..=(fence, step, u64::MAX), |_| true) {
            if let Some(batch) = self.entries.remove(&serial).and_then(|entry| entry.batch)
                && let Some(size) = self.batch_sizes.get_mut(&batch)
            {
                *size -= 1;
                if *size == 0 {
                    self.batch_sizes.remove(&batch);
                    self.spool.remove(batch);
                }
            }
        }
    }

    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.entries.values().map(|entry| &entry.report)
    }

    pub fn holds(&self, fence: u64) -> bool {
        self.index.range((fence, 0, 0)..=(fence, u32::MAX, u64::MAX)).next().is_some()
    }

    /// When the oldest report was added.
    pub fn waiting_since(&self) -> Option<Moment> {
        self.entries.values().next().map(|entry| entry.added)
    }

    /// When `save` should be called.
    pub fn save_due(&self) -> Moment {
        let oldest = self.entries.range(self.first_unsaved..).next();
        oldest.map_or(Moment::NEVER, |(_, entry)| entry.added.after(SAVE_AFTER))
    }

    pub fn save(&mut self) {
        let reports: Vec<_> = self.entries.range(self.first_unsaved..).map(|(_, entry)| entry.report.clone()).collect();
        let size = reports.len();
        if size > 0 {
            let waiting = self.entries.range_mut(self.first_unsaved..).filter_map(|(_, entry)| entry.saved.take());
            let batch = self.spool.save(reports, waiting.collect());
            self.batch_sizes.insert(batch, size);
            self.entries.range_mut(self.first_unsaved..).for_each(|(_, entry)| entry.batch = Some(batch));
            self.first_unsaved = self.next_serial;
        }
    }

    pub async fn close(mut self) -> Result<(), Error> {
        self.save();
        self.spool.close().await
    }
}
