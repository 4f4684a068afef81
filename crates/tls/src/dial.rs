//! How a gRPC channel makes its connections.

use std::io;
use std::net::SocketAddr;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::sync::mpsc::UnboundedSender;
use tonic::transport::{Channel, Endpoint, Uri};
use tower::{BoxError, ServiceExt, service_fn};

use crate::Trust;

const PIPE_BYTES: usize = 256 << 10;

/// Takes the far ends of connections to a server in this process.
pub type Pipes = UnboundedSender<DuplexStream>;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// What protects the tokens on a connection.
#[derive(Clone, Debug, Default)]
pub enum Security {
    /// No encryption, and so nothing is sent unless the host turns out to be on loopback.
    #[default]
    Loopback,
    /// No encryption, to any host.
    Plaintext,
    Tls(Trust),
    /// Nothing leaves the process, whatever the address.
    InProcess(Pipes),
}

impl Security {
    /// A channel to an `http://HOST:PORT` endpoint. It connects when first used, and again after each loss.
    pub fn channel(&self, endpoint: &Endpoint) -> Channel {
        let mut endpoint = endpoint.clone();
        if let (Self::Tls(_), Some(authority)) = (self, endpoint.uri().authority())
            && let Ok(origin) = format!("https://{authority}").parse()
        {
            endpoint = endpoint.origin(origin);
        }
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        // This is shared among the host's addresses, so that a silent one leaves time for the next.
        tcp.set_connect_timeout(endpoint.get_connect_timeout());
        let security = self.clone();
        endpoint.connect_with_connector_lazy(service_fn(move |uri| security.clone().connect(tcp.clone(), uri)))
    }

    async fn connect(self, tcp: HttpConnector, uri: Uri) -> Result<TokioIo<Box<dyn Stream>>, BoxError> {
        if let Self::InProcess(pipes) = self {
            let (near, far) = tokio::io::duplex(PIPE_BYTES);
            pipes.send(far).map_err(|_| "the server has stopped")?;
            return Ok(TokioIo::new(Box::new(near)));
        }
        let stream = tcp.oneshot(uri.clone()).await?.into_inner();
        self.allow(stream.peer_addr()?)?;
        Ok(TokioIo::new(match self {
            Self::Tls(trust) => Box::new(trust.connect(uri.host().unwrap_or_default(), stream).await?),
            _ => Box::new(stream),
        }))
    }

    fn allow(&self, peer: SocketAddr) -> io::Result<()> {
        if matches!(self, Self::Loopback) && !peer.ip().to_canonical().is_loopback() {
            let advice = "set up TLS, or give --plaintext if a mesh or a private network protects the traffic";
            return Err(io::Error::other(format!("refusing to send a secret unencrypted to {peer}; {advice}")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_nothing_leaves_the_machine_in_clear() {
        let remote = "192.0.2.1:1".parse().unwrap();
        assert!(Security::default().allow(remote).unwrap_err().to_string().contains("--plaintext"));
        assert!(Security::default().allow("[::ffff:127.0.0.2]:1".parse().unwrap()).is_ok());
        assert!(Security::Plaintext.allow(remote).is_ok() && Security::Tls(Trust::default()).allow(remote).is_ok());
    }
}
