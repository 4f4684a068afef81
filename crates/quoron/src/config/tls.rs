//! The `[tls]` section, for a server and for its clients.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use quoron_client::Encryption;
use quoron_taskfile::scalar::parse_bool;
use quoron_tls::{Folder, Identity, Trust};

use super::layers::Layers;
use super::{Environment, Locations};

#[derive(Args, Clone, Debug, Default)]
pub struct TlsArgs {
    /// Serve TLS with NAME.pem, NAME.key and ca.pem of a folder that `quoron certs` made
    #[arg(long, value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// Serve TLS with this certificate, in PEM, with its intermediates after it
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
}

impl TlsArgs {
    pub(super) fn apply_to(&self, layers: &mut Layers) {
        layers.set("tls.dir", self.tls_dir.as_ref(), "--tls-dir");
        layers.set("tls.cert", self.tls_cert.as_ref(), "--tls-cert");
        layers.set("tls.key", self.tls_key.as_ref(), "--tls-key");
    }
}

/// A server's TLS files, loaded.
#[derive(Clone, Debug)]
pub struct Tls {
    pub identity: Identity,
    /// For the certificates of its peers.
    pub trust: Trust,
}

impl Tls {
    pub(super) fn load(layers: &Layers, name: &str) -> Result<Option<Self>> {
        let folder = layers.path("tls.dir")?.map(Folder);
        let certificate = layers.path("tls.cert")?.or(folder.as_ref().map(|folder| folder.certificate(name)));
        let key = layers.path("tls.key")?.or(folder.as_ref().map(|folder| folder.key(name)));
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Identity::load(&certificate, &key).context("cannot set up TLS")?,
            (None, None) if layers.path("tls.ca")?.is_none() => return Ok(None),
            // Whoever gives only a CA expects TLS, and must not get none.
            _ => bail!(
                "TLS needs both this server's certificate and its key: give --tls-cert and --tls-key, or --tls-dir"
            ),
        };
        Ok(Some(Self { identity, trust: authorities(layers)?.unwrap_or_default() }))
    }
}

fn authorities(layers: &Layers) -> Result<Option<Trust>> {
    let path = layers.path("tls.ca")?.or(layers.path("tls.dir")?.map(|folder| Folder(folder).authority()));
    path.map(|path| Trust::load(&path).context("cannot use the CA's certificate")).transpose()
}

/// How a client or an agent treats its addresses.
pub fn client_encryption(locations: &Locations, environment: &Environment, plaintext: bool) -> Result<Encryption> {
    let layers = match Layers::load(locations, environment) {
        // A server's configuration may be closed to this user, who then gives all by flags and variables.
        Err(error) if error.is::<io::Error>() => Layers::without_file(locations, environment),
        loaded => loaded,
    }?;
    let variable = environment.text("QUORON_PLAINTEXT")?.map(parse_bool).transpose();
    let variable = variable.map_err(|problem| anyhow!("QUORON_PLAINTEXT: {problem}"))?;
    Ok(Encryption { authorities: authorities(&layers)?, plaintext: plaintext || variable == Some(true) })
}

#[cfg(test)]
mod tests {
    use quoron_tls::Security;

    use super::*;
    use crate::config::{Config, ServeArgs};

    #[test]
    fn with_tls_a_server_may_leave_loopback() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = Folder(temporary.path().to_owned());
        folder.ensure_authority().unwrap();
        folder.issue(&"a".parse().unwrap(), 2).unwrap();
        let args = ServeArgs { name: Some("a".into()), listen: Some("0.0.0.0:1".into()), ..Default::default() };
        let load = |variable| Config::load(&args, &[("HOME", &folder.0), (variable, &folder.0)].into_iter().collect());
        assert!(matches!(load("QUORON_TLS_DIR").unwrap().server.security(), Security::Tls(_)));
        assert!(load("OTHER").unwrap_err().to_string().contains("--tls-dir"));
    }
}
