//! Certificates and connections for Quoron's servers and clients.

mod dial;
mod folder;
mod identity;
mod renewed;
mod trust;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use dial::{Pipes, Security};
pub use folder::{Folder, Subject};
pub use identity::Identity;
pub use trust::{HandshakeError, Trust};

/// What is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: String,
}

impl Error {
    fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the one provider in the build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// At least one.
fn certificates(path: &Path, text: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(without_byte_order_mark(text)).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(Error::new(path, "it holds no certificate in PEM form")),
        Ok(found) => Ok(found),
        Err(_) => Err(Error::new(path, "its PEM text is damaged or cut short")),
    }
}
