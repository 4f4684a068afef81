//! What processes hold: memory, file handles and disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

pub const MEBIBYTE: f64 = (1 << 20) as f64;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

/// The process's PSS.
pub fn memory_mebibytes(pid: u32) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let kibibytes = text.lines().find_map(|line| line.strip_circumfix("Pss:", "kB"));
    Ok(kibibytes.context("smaps_rollup has no Pss")?.trim().parse::<f64>()? / 1024.0)
}

/// The space that the files below a folder take. They may come and go meanwhile.
pub fn disk_mebibytes(folder: &Path) -> f64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_mebibytes(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.blocks() * BLOCK_BYTES) as f64 / MEBIBYTE,
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

/// The highest sample in each third of a series. The first third is the warm-up.
pub fn peaks(samples: &[f64]) -> [f64; 3] {
    let edge = |third| samples.len() * third / 3;
    [0, 1, 2].map(|third| crate::jobs::greatest(samples[edge(third)..edge(third + 1)].iter().copied()))
}
