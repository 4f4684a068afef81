//! A disk under one data folder that can be slow, be full, or lose its power. It works through `LD_PRELOAD`.
//!
//! ```no_run
//! # use std::{process::Command, time::Duration};
//! let disk = quoron_test_disk::Disk::new("a-data");
//! let mut server = Command::new("quoron").args(["serve", "--data-dir", "a-data"]).envs(disk.environment()).spawn()?;
//! disk.slow(Duration::from_millis(5));
//! server.kill()?;
//! server.wait()?;
//! disk.cut_power(7);
//! # std::io::Result::Ok(())
//! ```

mod ledger;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use ledger::{DELAY_NANOSECONDS, FOLDER_VARIABLE, IS_FULL, Ledger, SWITCHES_BYTES, files_in, unless_missing};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libpreload.so"));
const SECTOR_BYTES: u64 = 512;
const LIBRARY_NAME: &str = "preload.so";

/// Keeps its files in `<data folder>.disk` until it is dropped. Like the rest of the harness, it panics on failure.
pub struct Disk {
    ledger: Ledger,
    switches: File,
}

/// What a power cut took.
#[derive(Debug, Default, PartialEq)]
pub struct Loss {
    pub bytes: u64,
    /// Names that vanished, came back, or lead to an older file again.
    pub names: usize,
}

impl Disk {
    /// The folder need not exist, but its parent must. What it already holds counts as synced.
    pub fn new(data_dir: impl AsRef<Path>) -> Self {
        let create = || {
            let data = path::absolute(data_dir)?;
            let (parent, name) = data.parent().zip(data.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            // Canonical, as the kernel names open files.
            let ledger = Ledger::of(parent.canonicalize()?.join(name));
            fs::create_dir(&ledger.root)?;
            fs::write(ledger.root.join(LIBRARY_NAME), LIBRARY)?;
            let switches = File::create(ledger.switches())?;
            switches.write_all_at(&[0; SWITCHES_BYTES], 0)?;
            io::Result::Ok(Self { ledger, switches })
        };
        let disk = create().expect("a test disk beside the data folder");
        disk.sync_everything();
        disk
    }

    /// For the server's own process, with no shell or wrapper before it. Its children get the real disk.
    pub fn environment(&self) -> [(&'static str, OsString); 2] {
        [("LD_PRELOAD", self.ledger.root.join(LIBRARY_NAME).into()), (FOLDER_VARIABLE, self.ledger.data.clone().into())]
    }

    /// Adds this time to each sync that starts from now on.
    pub fn slow(&self, delay: Duration) {
        self.switch(DELAY_NANOSECONDS, delay.as_nanos().try_into().expect("a delay of under 500 years"));
    }

    /// While it is full, writes fail with `ENOSPC`.
    pub fn fill(&self, is_full: bool) {
        self.switch(IS_FULL, is_full.into());
    }

    /// Call it after the process has ended. Each file keeps its synced bytes and then, by chance, none, some or all of
    /// the others, and perhaps zeros in place of the rest. Mostly, each folder also gets back the files that it had at
    /// its last sync. Folders themselves stay. Bytes that were written over become zeros, sector by sector.
    ///
    /// What is left counts as synced.
    pub fn cut_power(&self, seed: u64) -> Loss {
        let loss = self.lose(&mut Rng::with_seed(seed)).expect("the data folder can be changed");
        self.sync_everything();
        loss
    }

    /// For when something without [`Self::environment`] has changed the folder. No process may be using the disk.
    pub fn sync_everything(&self) {
        let sync = || {
            unless_missing(fs::remove_dir_all(self.ledger.records()))?;
            fs::create_dir(self.ledger.records())?;
            for folder in folders(&self.ledger.data)? {
                self.ledger.note_sync(&folder)?;
                files_in(&folder)?.iter().try_for_each(|(name, _)| self.ledger.note_sync(&folder.join(name)))?;
            }
            io::Result::Ok(())
        };
        sync().expect("the ledger is writable");
    }

    fn switch(&self, word: usize, value: u64) {
        let offset = word * size_of::<u64>();
        self.switches.write_all_at(&value.to_ne_bytes(), offset as u64).expect("the switches are writable");
    }

    fn lose(&self, random: &mut Rng) -> io::Result<Loss> {
        let mut loss = Loss::default();
        // One choice for all names, or a rename could lose both the old name and the new one.
        let loses_names = random.u8(..4) > 0;
        for folder in folders(&self.ledger.data)? {
            if loses_names {
                let before = files_in(&folder)?;
                self.ledger.mirror(&self.ledger.record(&fs::metadata(&folder)?), &folder)?;
                let after = files_in(&folder)?;
                loss.names += before.iter().filter(|file| !after.contains(file)).count();
                loss.names += after.iter().filter(|(name, _)| before.iter().all(|(old, _)| old != name)).count();
            }
            for (name, _) in files_in(&folder)? {
                loss.bytes += self.tear(&folder.join(name), random)?;
            }
        }
        Ok(loss)
    }

    /// Returns how many written bytes were lost.
    fn tear(&self, path: &Path, random: &mut Rng) -> io::Result<u64> {
        let file = File::options().read(true).write(true).open(path)?;
        let metadata = file.metadata()?;
        let synced = self.ledger.synced(&metadata);
        let mut tail = vec![0; metadata.len().saturating_sub(synced.intact) as usize];
        file.read_exact_at(&mut tail, synced.intact)?;
        let written = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte != 0).count() as u64;
        let (before, Some(last)) = (written(&tail), tail.iter().rposition(|&byte| byte != 0)) else { return Ok(0) };
        let kept = match random.u8(..8) {
            0 | 1 => tail.len(),
            2..5 => random.usize(..=last),
            _ => 0,
        };
        tail[kept..].fill(0);
        // Where the file already had its space, sectors reach the disk in any order.
        if random.bool() {
            let end = synced.length.min(metadata.len());
            for sector in (synced.intact / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES)).filter(|_| random.bool()) {
                let place = |sector: u64| ((sector * SECTOR_BYTES).min(end).saturating_sub(synced.intact)) as usize;
                tail[place(sector)..place(sector + 1)].fill(0);
            }
        }
        file.write_all_at(&tail, synced.intact)?;
        // Otherwise the new length reached the disk before the data.
        if random.u8(..4) > 0 {
            file.set_len(synced.length.clamp(synced.intact + kept as u64, metadata.len()))?;
        }
        Ok(before - written(&tail))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // It may have gone with its parent.
        let _ = fs::remove_dir_all(&self.ledger.root);
    }
}

/// This folder, if it exists, and all below it, in a fixed order.
fn folders(root: &Path) -> io::Result<Vec<PathBuf>> {
    if !root.is_dir() {
        return Ok(Vec::new());
    }
    let mut all = vec![root.to_owned()];
    for entry in fs::read_dir(root)? {
        all.extend(folders(&entry?.path())?);
    }
    all.sort();
    Ok(all)
}
