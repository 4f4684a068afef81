//! The applications that execute `handler` steps for this agent.
//!
//! No watchdog can kill a call, so each application stops its own calls when the lease on its stream runs out.
//! `ledger` decides what a stream is told, `service` carries it, and `step::handler` follows one call.

mod ledger;
mod service;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tonic::Status;

pub use ledger::News;
use ledger::{LEASE, Ledger, TRANSIT};
pub use service::handler_service;

use crate::clock::Moment;

/// For all streams together.
const MAX_HANDLERS: usize = 1024;

/// One stream.
pub struct Application {
    handlers: BTreeSet<String>,
    pub ledger: Mutex<Ledger>,
    /// The ledger may have something to send.
    pub wake: Notify,
}

/// The streams that are open. Clones share them.
#[derive(Clone)]
pub struct Handlers(Arc<Shared>);

struct Shared {
    applications: RwLock<Vec<Arc<Application>>>,
    offered: watch::Sender<Vec<String>>,
    /// Why no stream is taken.
    refusal: Mutex<Option<Status>>,
    /// Exists while an application may hold a lease.
    marker: PathBuf,
    inherited_leases_end: Moment,
}

impl Handlers {
    pub(crate) fn open(data_dir: &Path, step_kinds: &[String]) -> Self {
        let marker = data_dir.join("handlers");
        let is_allowed = step_kinds.is_empty() || step_kinds.iter().any(|kind| kind == "handler");
        let refusal = || Status::failed_precondition("this server's agent.step_kinds leaves out `handler`");
        Self(Arc::new(Shared {
            applications: RwLock::default(),
            offered: watch::Sender::default(),
            refusal: Mutex::new((!is_allowed).then(refusal)),
            inherited_leases_end: if marker.exists() {
                Moment::now().after(LEASE + TRANSIT)
            } else {
                Moment::default()
            },
            marker,
        }))
    }

    /// The folder's lock proves that the processes of a crashed agent are gone, but says nothing of its calls.
    pub(crate) async fn outwait_inherited_leases(&self) {
        if !self.0.inherited_leases_end.has_come() {
            self.0.inherited_leases_end.reached().await;
        }
    }

    pub(crate) fn offered(&self) -> watch::Receiver<Vec<String>> {
        self.0.offered.subscribe()
    }

    fn register(&self, handlers: BTreeSet<String>) -> Result<Arc<Application>, Status> {
        let mut applications = self.0.applications.write();
        self.0.refusal.lock().clone().map_or(Ok(()), Err)?;
        if names(&applications).union(&handlers.iter().collect()).count() > MAX_HANDLERS {
            return Err(Status::resource_exhausted(format!("a server takes at most {MAX_HANDLERS} handlers")));
        }
        let unwritable = |error: io::Error| Status::unavailable(format!("cannot write to the data folder: {error}"));
        fs::write(&self.0.marker, "").map_err(unwritable)?;
        let application = Arc::new(Application { handlers, ledger: Mutex::default(), wake: Notify::new() });
        applications.push(application.clone());
        self.offer(&applications);
        Ok(application)
    }

    fn offer(&self, applications: &[Arc<Application>]) {
        let names: Vec<String> = names(applications).into_iter().cloned().collect();
        self.0.offered.send_if_modified(|offered| std::mem::replace(offered, names) != *offered);
    }

    /// The least busy stream that serves this handler.
    pub(crate) fn find(&self, handler: &str) -> Option<Arc<Application>> {
        let applications = self.0.applications.read();
        let serving = applications.iter().filter(|application| application.handlers.contains(handler));
        serving.min_by_key(|application| application.ledger.lock().load()).cloned()
    }

    /// Ends a stream. Its handlers are withdrawn before its calls hear of it, so that they are not sent here again.
    pub(crate) fn dismiss(&self, application: &Arc<Application>, status: Status) {
        let mut applications = self.0.applications.write();
        applications.retain(|other| !Arc::ptr_eq(other, application));
        self.offer(&applications);
        application.ledger.lock().end(status);
        application.wake.notify_one();
    }

    /// To be called when no step is left.
    pub(crate) fn close(&self) {
        let status = Status::unavailable("the server is stopping");
        *self.0.refusal.lock() = Some(status.clone());
        let applications = self.0.applications.read().clone();
        applications.iter().for_each(|application| self.dismiss(application, status.clone()));
        let _ = fs::remove_file(&self.0.marker);
    }
}

fn names(applications: &[Arc<Application>]) -> BTreeSet<&String> {
    applications.iter().flat_map(|application| &application.handlers).collect()
}
