//! libpq's TLS options, on rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::driver::Failure;
use crate::url::ServerUrl;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct Tls {
    pub mode: Mode,
    pub connector: TlsConnector,
}

impl Tls {
    pub fn new(url: &mut ServerUrl) -> Result<Self, Failure> {
        let root_file = url.take("sslrootcert");
        let trusts_public = root_file.as_deref() == Some("system");
        let mode = match url.take("sslmode").as_deref() {
            None | Some("verify-full") if trusts_public => Mode::VerifyFull,
            _ if trusts_public => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            Some("disable") => Mode::Disable,
            Some("allow") => Mode::Allow,
            Some("prefer") | None => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        };
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the one provider in the build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let mut verifier = Verifier { mode, roots: RootCertStore::empty(), pinned: Vec::new(), algorithms };
        if trusts_public {
            verifier.roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        } else if let Some(path) = root_file.map(PathBuf::from).or_else(default_root_file) {
            verifier.pinned = read_certificates(&path)?;
            for root in &verifier.pinned {
                verifier.roots.add(root.clone())?;
            }
        } else if mode >= Mode::VerifyCa {
            return Err("this sslmode needs sslrootcert=FILE, or sslrootcert=system for public authorities".into());
        }
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (url.take("sslcert"), url.take("sslkey")) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| format!("cannot read {key}: {error}"))?;
                builder.with_client_auth_cert(read_certificates(chain.as_ref())?, key)?
            }
            _ => return Err("sslcert and sslkey must be given together".into()),
        };
        Ok(Tls { mode, connector: Arc::new(config).into() })
    }
}

fn default_root_file() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|path| path.exists())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(format!("{} holds no certificate", path.display()).into()),
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(format!("cannot read {}: {error}", path.display()).into()),
    }
}

/// Checks the chain whenever there are roots, and the name only under `verify-full`.
#[derive(Debug)]
struct Verifier {
    mode: Mode,
    roots: RootCertStore,
    /// A self-signed server's certificate is its own root, which chain building would refuse.
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        if !self.roots.is_empty() && !self.pinned.contains(certificate) {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        if self.mode == Mode::VerifyFull {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
