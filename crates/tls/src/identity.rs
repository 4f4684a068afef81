//! A server's certificate and key.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::renewed::Renewed;
use crate::{Error, certificates, provider, trust, without_byte_order_mark};

/// Follows changes of its files. Clones share it.
#[derive(Clone)]
pub struct Identity(Arc<Renewed<ServerConfig, 2>>);

impl Identity {
    /// Both are PEM, and may be one file. Intermediate certificates follow the server's own.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, Error> {
        Renewed::load([certificate.to_owned(), key.to_owned()], server_config).map(Self)
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        TlsAcceptor::from(self.0.current().await).accept(stream).await
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Identity")
    }
}

fn server_config([path, key_path]: &[PathBuf; 2], [chain, key]: &[Vec<u8>; 2]) -> Result<ServerConfig, Error> {
    let chain = certificates(path, chain)?;
    // Without roots no certificate passes, but its dates are judged first.
    if let Err(rustls::Error::InvalidCertificate(
        problem @ (CertificateError::ExpiredContext { .. }
        | CertificateError::NotValidYetContext { .. }
        | CertificateError::BadEncoding),
    )) = verify(&chain[0], &RootCertStore::empty())
    {
        return Err(Error::new(path, format!("the certificate {}", trust::explain(&problem))));
    }
    let key = PrivateKeyDer::from_pem_slice(without_byte_order_mark(key))
        .map_err(|_| Error::new(key_path, "it holds no whole private key in PEM form without a passphrase"))?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config.map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            Error::new(key_path, format!("the key does not match the first certificate in {}", path.display()))
        }
        rustls::Error::InvalidCertificate(problem) => {
            Error::new(path, format!("the certificate {}", trust::explain(&problem)))
        }
        _ => Error::new(key_path, "the key is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"),
    })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

pub(crate) fn verify(certificate: &CertificateDer, roots: &RootCertStore) -> Result<(), rustls::Error> {
    let (parsed, algorithms) =
        (ParsedCertificate::try_from(certificate)?, provider().signature_verification_algorithms);
    rustls::client::verify_server_cert_signed_by_trust_anchor(&parsed, roots, &[], UnixTime::now(), algorithms.all)
}
