//! The thread that writes and syncs the log. What is queued during one sync shares the next.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use super::files;
use crate::frame;

/// Zeros are written this far ahead. A sync that leaves the file's length alone takes less than half as long.
const PADDING_BYTES: usize = 256 << 10;

pub enum Job {
    Append(Vec<u8>),
    /// What follows goes into a new file.
    BeginFile,
    /// Removes the file that starts here, once all earlier jobs are durable.
    Remove(u64),
    /// Called once all earlier jobs are durable.
    Notify(Box<dyn FnOnce(io::Result<()>) + Send>),
}

#[derive(Default)]
struct Progress {
    synced: AtomicU64,
    failure: OnceLock<String>,
}

impl Progress {
    fn health(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(io::Error::other(cause.clone())))
    }
}

pub struct Writer {
    jobs: mpsc::Sender<Job>,
    progress: Arc<Progress>,
    thread: JoinHandle<()>,
}

impl Writer {
    /// Goes on at `end`, in the file that starts at `start`.
    pub fn start(folder: PathBuf, start: u64, end: u64) -> io::Result<Writer> {
        let mut tail = Tail::open(folder, start, end)?;
        // After a crash of the process alone, what was just read may not be on the disk yet.
        tail.sync()?;
        let progress = Arc::new(Progress { synced: end.into(), ..Progress::default() });
        let ((jobs, queue), shared) = (mpsc::channel(), progress.clone());
        let thread = thread::Builder::new().name("log-writer".into()).spawn(move || work(tail, &queue, &shared))?;
        Ok(Writer { jobs, progress, thread })
    }

    pub fn send(&self, job: Job) -> io::Result<()> {
        self.progress.health()?;
        self.jobs.send(job).map_err(|_| io::Error::other("the log's thread has ended"))
    }

    /// How much of the log is durable.
    pub fn synced(&self) -> u64 {
        self.progress.synced.load(Ordering::Acquire)
    }

    /// Waits for all jobs.
    pub fn finish(self) -> io::Result<()> {
        drop(self.jobs);
        self.thread.join().map_err(|_| io::Error::other("the log's thread panicked"))?;
        self.progress.health()
    }
}

fn work(mut tail: Tail, queue: &mpsc::Receiver<Job>, progress: &Progress) {
    // After a failed write or sync, nothing more is written: what the disk holds is then unknown.
    let attempt = |action: &mut dyn FnMut() -> io::Result<()>| {
        if let Err(error) = progress.health().and_then(|()| action()) {
            progress.failure.get_or_init(|| error.to_string());
        }
    };
    let mut obsolete = VecDeque::new();
    loop {
        let first = if obsolete.is_empty() { queue.recv().ok() } else { None };
        if first.is_none() && obsolete.is_empty() {
            return;
        }
        let mut waiting = Vec::new();
        for job in first.into_iter().chain(queue.try_iter()).collect::<Vec<_>>() {
            match job {
                Job::Append(bytes) => attempt(&mut || tail.append(&bytes)),
                Job::BeginFile => attempt(&mut || tail.begin_file()),
                Job::Remove(start) => obsolete.push_back(start),
                Job::Notify(notify) => waiting.push(notify),
            }
        }
        attempt(&mut || tail.sync().map(|()| progress.synced.store(tail.end, Ordering::Release)));
        waiting.into_iter().for_each(|notify| notify(progress.health()));
        // One at a time: a commit waits for one removal at most, and a power cut leaves no gap.
        if let Some(path) = obsolete.pop_front().map(|start| files::path(&tail.folder, start)) {
            attempt(&mut || fs::remove_file(&path).and_then(|()| frame::sync_parent(&path)));
        }
    }
}

/// The newest file.
struct Tail {
    folder: PathBuf,
    file: File,
    start: u64,
    end: u64,
    file_bytes: u64,
    is_synced: bool,
}

impl Tail {
    fn open(folder: PathBuf, start: u64, end: u64) -> io::Result<Tail> {
        let path = files::path(&folder, start);
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        frame::sync_parent(&path)?;
        Ok(Tail { folder, start, end, file_bytes: file.metadata()?.len(), file, is_synced: false })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.is_synced = false;
        self.file.write_all_at(bytes, self.end - self.start)?;
        self.end += bytes.len() as u64;
        let used = self.end - self.start;
        // Large writes would use the padding up at once.
        if used > self.file_bytes && bytes.len() < PADDING_BYTES / 8 {
            self.file.write_all_at(&vec![0; PADDING_BYTES], used)?;
            self.file_bytes = used + PADDING_BYTES as u64;
        }
        Ok(())
    }

    fn begin_file(&mut self) -> io::Result<()> {
        self.sync()?;
        *self = Tail::open(self.folder.clone(), self.end, self.end)?;
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        if !self.is_synced {
            self.file.sync_data()?;
            self.is_synced = true;
        }
        Ok(())
    }
}
