//! Replaces a data folder's state as one step, although that is several files and the folder may be a mount point.
//!
//! The new state is built in a subfolder. Renaming that is the step; whoever next locks the folder does the rest.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{At, Error, if_present};
use crate::folder::{self, Folder, PARTS};
use crate::frame::sync_parent;

const UNFINISHED: &str = "incoming-partial";
const FINISHED: &str = "incoming";
/// Inside the former two. It gathers the old state.
const OUTGOING: &str = "outgoing";

/// `build` fills an empty folder, durably. Returns where the old state went, if there was any.
pub fn replace(root: &Path, build: impl FnOnce(&Folder) -> Result<(), Error>) -> Result<Option<PathBuf>, Error> {
    let new = Folder::under(root.join(UNFINISHED));
    let folders = [&new.root, &new.log, &new.state, &new.snapshots, &new.root.join(OUTGOING)];
    let built = folders.iter().try_for_each(|path| folder::create(path)).and_then(|()| build(&new));
    let decided = built.and_then(|()| rename(&new.root, &root.join(FINISHED)).at(root));
    let aside = settle(root).at(root);
    decided.and(aside)
}

/// Drops a replacement that was not built to its end, and completes one that was. A crash in here is harmless.
pub fn settle(root: &Path) -> io::Result<Option<PathBuf>> {
    if_present(fs::remove_dir_all(root.join(UNFINISHED)))?;
    let incoming = root.join(FINISHED);
    let outgoing = incoming.join(OUTGOING);
    let mut aside = None;
    if outgoing.try_exists()? {
        for part in PARTS {
            if incoming.join(part).try_exists()? {
                if_present(rename(&root.join(part), &outgoing.join(part)))?;
                rename(&incoming.join(part), &root.join(part))?;
            }
        }
        if fs::read_dir(&outgoing)?.next().is_some() {
            aside = (1..u32::MAX).map(|number| root.join(format!("replaced-{number}"))).find(|path| !path.exists());
        }
        aside.as_ref().map_or_else(|| fs::remove_dir(&outgoing), |aside| rename(&outgoing, aside))?;
    }
    // It is empty by now, unless it is somebody else's.
    let _ = fs::remove_dir(&incoming);
    Ok(aside)
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)?;
    sync_parent(from)
}
