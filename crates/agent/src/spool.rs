//! Reports on disk: a numbered file for each batch, written behind the agent's back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, io, thread};

use prost::Message;
use quoron_proto::agent::Report;
use tokio::sync::oneshot;

use crate::{Error, folder};

const FORMAT: u32 = 1;
const RETRY: Duration = Duration::from_secs(1);

pub type Batches = BTreeMap<u64, Vec<Report>>;

/// Told when a report is on disk.
pub type Saved = oneshot::Sender<()>;

#[derive(Message)]
struct BatchFile {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(message, repeated, tag = "2")]
    reports: Vec<Report>,
}

pub enum Change {
    Save(u64, Vec<Report>, Vec<Saved>),
    Remove(u64),
}

pub struct Spool {
    changes: mpsc::Sender<Change>,
    finished: oneshot::Receiver<Result<(), Error>>,
    last_batch: u64,
}

impl Spool {
    /// Also returns what earlier sessions left.
    pub fn open(path: PathBuf) -> Result<(Self, Batches), Error> {
        folder::create_private(&path)?;
        let mut batches = Batches::new();
        for entry in fs::read_dir(&path).map_err(Error::file(&path))? {
            let entry = entry.map_err(Error::file(&path))?;
            if let Some(number) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
                batches.insert(number, read(&entry.path()).map_err(Error::file(&entry.path()))?);
            }
        }
        let (changes, queue) = mpsc::channel();
        let (finish, finished) = oneshot::channel();
        thread::spawn(move || finish.send(write_behind(&path, &queue)));
        Ok((Self::new(&batches, changes, finished), batches))
    }

    /// A writer takes the `changes`, and tells when it has `finished` with them.
    pub fn new(left: &Batches, changes: mpsc::Sender<Change>, finished: oneshot::Receiver<Result<(), Error>>) -> Self {
        Self { changes, finished, last_batch: left.keys().next_back().copied().unwrap_or_default() }
    }

    /// Returns the batch's number.
    pub fn save(&mut self, reports: Vec<Report>, waiting: Vec<Saved>) -> u64 {
        self.last_batch += 1;
        let _ = self.changes.send(Change::Save(self.last_batch, reports, waiting));
        self.last_batch
    }

    pub fn remove(&self, batch: u64) {
        let _ = self.changes.send(Change::Remove(batch));
    }

    /// Waits until all that was saved is on disk.
    pub async fn close(self) -> Result<(), Error> {
        drop(self.changes);
        self.finished.await.expect("the writer answers before it ends")
    }
}

fn read(path: &Path) -> io::Result<Vec<Report>> {
    match BatchFile::decode(&*fs::read(path)?) {
        Ok(file) if file.format == FORMAT => Ok(file.reports),
        _ => Err(io::Error::other("it is damaged or of a newer version; delete it to give up the step results in it")),
    }
}

fn write_behind(path: &Path, queue: &mpsc::Receiver<Change>) -> Result<(), Error> {
    let mut unsaved = BTreeMap::new();
    loop {
        let next = if unsaved.is_empty() { queue.recv().map_err(Into::into) } else { queue.recv_timeout(RETRY) };
        let closed = matches!(next, Err(RecvTimeoutError::Disconnected));
        for change in next.into_iter().chain(queue.try_iter()) {
            match change {
                Change::Save(batch, reports, waiting) => {
                    unsaved.insert(batch, (BatchFile { format: FORMAT, reports }.encode_to_vec(), waiting));
                }
                Change::Remove(batch) => {
                    // A file that stays only makes the next session repeat its reports.
                    unsaved.remove(&batch);
                    let _ = fs::remove_file(path.join(batch.to_string()));
                }
            }
        }
        match flush(path, &mut unsaved) {
            flushed if closed => return flushed,
            Err(error) => tracing::error!(%error, "step results could not be saved; trying again"),
            Ok(()) => {}
        }
    }
}

fn flush(path: &Path, unsaved: &mut BTreeMap<u64, (Vec<u8>, Vec<Saved>)>) -> Result<(), Error> {
    while let Some(batch) = unsaved.first_entry() {
        folder::write_durably(&path.join(batch.key().to_string()), &batch.get().0)?;
        announce(batch.remove().1);
    }
    Ok(())
}

pub fn announce(waiting: Vec<Saved>) {
    for saved in waiting {
        let _ = saved.send(());
    }
}
