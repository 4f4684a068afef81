//! A value that is made from files, and follows their changes.
//!
//! The files are read again when a connection needs the value, so an idle process does nothing. Their contents are
//! compared, which notices every way of replacing them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Error;

const READ_AT_MOST_EVERY: Duration = Duration::from_secs(1);

type Make<T, const N: usize> = fn(&[PathBuf; N], &[Vec<u8>; N]) -> Result<T, Error>;

pub struct Renewed<T, const N: usize> {
    paths: [PathBuf; N],
    make: Make<T, N>,
    state: Mutex<State<T, N>>,
}

struct State<T, const N: usize> {
    value: Arc<T>,
    contents: [Vec<u8>; N],
    read_at: Instant,
    /// The last one that was logged.
    problem: Option<Error>,
}

fn read<const N: usize>(paths: &[PathBuf; N]) -> Result<[Vec<u8>; N], Error> {
    let mut contents = [const { Vec::new() }; N];
    for (path, content) in paths.iter().zip(&mut contents) {
        *content = std::fs::read(path).map_err(|error| Error::new(path, format!("it cannot be read: {error}")))?;
    }
    Ok(contents)
}

impl<T: Send + Sync + 'static, const N: usize> Renewed<T, N> {
    pub fn load(paths: [PathBuf; N], make: Make<T, N>) -> Result<Arc<Self>, Error> {
        let contents = read(&paths)?;
        let value = Arc::new(make(&paths, &contents)?);
        let state = Mutex::new(State { value, contents, read_at: Instant::now(), problem: None });
        Ok(Arc::new(Self { paths, make, state }))
    }

    pub async fn current(self: &Arc<Self>) -> Arc<T> {
        if self.claim_reading() {
            let this = self.clone();
            drop(tokio::task::spawn_blocking(move || this.renew()).await);
        }
        self.state.lock().value.clone()
    }

    fn claim_reading(&self) -> bool {
        let mut state = self.state.lock();
        let is_due = state.read_at.elapsed() >= READ_AT_MOST_EVERY;
        if is_due {
            state.read_at = Instant::now();
        }
        is_due
    }

    fn renew(&self) {
        let problem = self.replace_if_changed().err();
        let logged = std::mem::replace(&mut self.state.lock().problem, problem.clone());
        if let Some(problem) = problem.filter(|problem| logged.as_ref() != Some(problem)) {
            tracing::warn!(%problem, "changed TLS files are unusable, so the earlier ones stay in use");
        }
    }

    fn replace_if_changed(&self) -> Result<(), Error> {
        let contents = read(&self.paths)?;
        if contents != self.state.lock().contents {
            let value = Arc::new((self.make)(&self.paths, &contents)?);
            let mut state = self.state.lock();
            (state.value, state.contents) = (value, contents);
            tracing::info!(files = ?self.paths, "took up changed TLS files");
        }
        Ok(())
    }
}
