//! How connections are made.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, RootCertStore};

/// For the name's look-up, TCP and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn build() -> Result<reqwest::Client, String> {
    let built = tokio::task::spawn_blocking(build_blocking).await.unwrap_or_else(|error| Err(error.into()));
    built.map_err(|error| format!("cannot set up HTTP: {error}"))
}

fn build_blocking() -> Result<reqwest::Client, Box<dyn Error + Send + Sync>> {
    // Unlike reqwest's own set-up, this leaves plain HTTP working on a system that has no certificates.
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the one provider in the build")]
    let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("quoron/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        // A server may close an idle connection just as it is reused, and the request could not be sent again.
        .pool_max_idle_per_host(0);
    Ok(builder.build()?)
}

/// The deepest cause, as the layers above it only say that sending failed.
pub fn describe(error: reqwest::Error) -> String {
    if error.is_connect() && error.is_timeout() {
        return format!("timed out (the limit is {} s)", CONNECT_TIMEOUT.as_secs());
    }
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
