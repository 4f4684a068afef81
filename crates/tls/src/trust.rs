//! Whose certificates a caller accepts, and why it refuses one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use chrono::DateTime;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower::BoxError;

use crate::renewed::Renewed;
use crate::{Error, certificates, provider};

/// A server accepted the connection, but TLS could not be agreed with it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HandshakeError(String);

/// The authorities of a file, whose changes it follows, or by default the system's.
#[derive(Clone, Default)]
pub struct Trust(Option<Arc<Renewed<ClientConfig, 1>>>);

impl Trust {
    pub fn load(authorities: &Path) -> Result<Self, Error> {
        let make = |[path]: &[PathBuf; 1], [text]: &[Vec<u8>; 1]| {
            client_config(roots(path, text)?).map_err(|error| Error::new(path, error))
        };
        Ok(Self(Some(Renewed::load([authorities.to_owned()], make)?)))
    }

    pub(crate) async fn connect(&self, host: &str, stream: TcpStream) -> Result<TlsStream<TcpStream>, BoxError> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|_| HandshakeError(format!("no certificate can be for the name {host}")))?;
        let config = match &self.0 {
            Some(file) => file.current().await,
            None => system_config().await?,
        };
        Ok(TlsConnector::from(config).connect(name, stream).await.map_err(explain_handshake)?)
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.0.is_some() { "Trust(file)" } else { "Trust(system)" })
    }
}

pub(crate) fn roots(path: &Path, text: &[u8]) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path, text)? {
        roots.add(certificate).map_err(|_| Error::new(path, "a certificate in it is damaged"))?;
    }
    Ok(roots)
}

fn client_config(roots: RootCertStore) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

async fn system_config() -> io::Result<Arc<ClientConfig>> {
    static CONFIG: OnceCell<Arc<ClientConfig>> = OnceCell::const_new();
    let load = async || {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?.certs,
        );
        client_config(roots).map(Arc::new).map_err(io::Error::other)
    };
    CONFIG.get_or_try_init(load).await.cloned()
}

fn explain_handshake(error: io::Error) -> HandshakeError {
    const WITHOUT_TLS: &str = "give the server certificates, or call it at http://HOST:PORT or with --plaintext";
    HandshakeError(match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(problem)) => format!("its certificate {}", explain(problem)),
        Some(rustls::Error::InvalidMessage(_)) => format!("it does not speak TLS; {WITHOUT_TLS}"),
        Some(other) => format!("the TLS handshake failed: {other}"),
        None => format!("it hung up during the TLS handshake; if it does not speak TLS, {WITHOUT_TLS}"),
    })
}

/// Completes "the certificate …".
pub(crate) fn explain(problem: &CertificateError) -> String {
    let date = |time: &UnixTime| DateTime::from_timestamp(time.as_secs().cast_signed(), 0).unwrap_or_default();
    match problem {
        // Another authority of the same name shows as a bad signature.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "is from an unknown CA; give the CA's certificate in --tls-ca or QUORON_TLS_CA".to_owned()
        }
        CertificateError::NotValidForNameContext { expected, presented } => format!(
            "is not for {}; use one of its names, or issue it again with this one (it has: {})",
            expected.to_str(),
            presented.join(", ")
        ),
        CertificateError::ExpiredContext { not_after, .. } => format!("expired on {}; renew it", date(not_after)),
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("is not valid before {}; check the clock", date(not_before))
        }
        CertificateError::BadEncoding => "is damaged".to_owned(),
        other => format!("is refused ({other}); it must be a version 3 server certificate, and not a CA's own"),
    }
}
