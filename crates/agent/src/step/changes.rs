//! The counts that a step's processes append to `$QUORON_CHANGES`.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

/// Far more than the digits of any count.
const MAX_LINE_BYTES: u64 = 256;

/// Holds the files of running steps. It is inside the agent's data folder, so nothing outlives a crash for long.
pub struct Folder(PathBuf);

/// Usually the file is never made: the first process that appends to it does that.
pub struct Tally(PathBuf);

impl Folder {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        let path = std::path::absolute(data_dir.join("changes"))?;
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        fs::create_dir(&path)?;
        Ok(Self(path))
    }

    /// Another `user` cannot enter the data folder, and gets a file of its own among the temporary ones.
    pub fn tally(&self, fence: u64, step: u32, user: Option<u32>) -> io::Result<Tally> {
        if user.is_none() {
            return Ok(Tally(self.0.join(format!("{fence}-{step}"))));
        }
        let (file, path) = tempfile::Builder::new().prefix("quoron-changes-").tempfile()?.keep()?;
        let tally = Tally(path);
        fchown(file, user, None)?;
        Ok(tally)
    }
}

impl Tally {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// `None` if nothing was reported.
    pub async fn total(self) -> Result<Option<u64>, String> {
        // The step could have put a link or a pipe in the file's place.
        let opened = OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&self.0);
        let total = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(error),
            Ok(file) => tokio::task::spawn_blocking(|| sum(file)).await.map_err(io::Error::from).flatten(),
        };
        total.map_err(|error| format!("cannot count the changes in $QUORON_CHANGES: {error}"))
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn sum(file: File) -> io::Result<Option<u64>> {
    let (mut reader, mut line, mut total) = (BufReader::new(file), String::new(), None::<u64>);
    while (&mut reader).take(MAX_LINE_BYTES).read_line(&mut line)? > 0 {
        let text = line.trim_start_matches('\u{feff}').trim();
        if !text.is_empty() {
            let count =
                text.parse().map_err(|_| io::Error::other(format!("{text:?} is not a whole number from 0 up")))?;
            total = Some(total.unwrap_or(0).saturating_add(count));
        }
        line.clear();
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn total(text: Option<&str>) -> Result<Option<u64>, String> {
        let data_dir = tempfile::tempdir().unwrap();
        let tally = Folder::open(data_dir.path()).unwrap().tally(1, 1, None).unwrap();
        text.inspect(|text| fs::write(tally.path(), text).unwrap());
        let total = tally.total().await;
        assert_eq!(fs::read_dir(data_dir.path().join("changes")).unwrap().count(), 0);
        total
    }

    #[tokio::test]
    async fn lines_are_summed_however_they_end() {
        assert_eq!(total(Some("\u{feff}1\r\n\n  20 \n300")).await, Ok(Some(321)));
        assert_eq!(total(Some("0\n")).await, Ok(Some(0)));
        assert_eq!(total(Some("\n")).await, Ok(None));
        assert_eq!(total(None).await, Ok(None));
    }

    #[tokio::test]
    async fn a_line_that_is_no_count_is_named() {
        assert!(total(Some("3\n12 rows\n")).await.unwrap_err().contains("\"12 rows\" is not a whole number"));
    }
}
