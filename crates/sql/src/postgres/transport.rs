//! A byte stream to the server: a Unix socket, or TCP with or without TLS.

use std::io;

use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::tls::{Mode, Tls};
use super::wire::ServerError;
use crate::driver::{Failure, KEEPALIVE};

const DEFAULT_SOCKET_FOLDER: &str = "/var/run/postgresql";
/// The SQLSTATE for a connection that `pg_hba.conf` does not admit.
const NOT_ADMITTED: &str = "28000";

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
pub(super) type Stream = Box<dyn Duplex>;

pub(super) struct Transport {
    host: String,
    port: u16,
    tls: Tls,
}

impl Transport {
    pub fn new(host: Option<String>, port: u16, tls: Tls) -> Self {
        Transport { host: host.unwrap_or(DEFAULT_SOCKET_FOLDER.into()), port, tls }
    }

    fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }

    pub fn address(&self) -> String {
        let separator = if self.is_socket() { "/.s.PGSQL." } else { ":" };
        format!("{}{separator}{}", self.host, self.port)
    }

    /// Whether to ask for TLS first, and whether the opposite may be tried next.
    pub fn choices(&self) -> (bool, bool) {
        let mode = self.tls.mode;
        (mode >= Mode::Prefer, !self.is_socket() && matches!(mode, Mode::Allow | Mode::Prefer))
    }

    /// The stream, and whether it is encrypted.
    pub async fn open(&self, encrypt: bool) -> Result<(Stream, bool), Failure> {
        if self.is_socket() {
            return Ok((Box::new(UnixStream::connect(self.address()).await?), false));
        }
        let mut stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
        if encrypt {
            let mut request = bytes::BytesMut::new();
            postgres_protocol::message::frontend::ssl_request(&mut request);
            stream.write_all(&request).await?;
            if stream.read_u8().await? == b'S' {
                let name = ServerName::try_from(self.host.clone())?;
                return Ok((Box::new(self.tls.connector.connect(name, stream).await?), true));
            } else if self.tls.mode >= Mode::Require {
                return Err("the server offers no TLS, which sslmode requires".into());
            }
        }
        Ok((Box::new(stream), false))
    }
}

/// Whether the failure may be due to the use of TLS, or to the lack of it.
pub(super) fn other_choice_may_help(error: &Failure) -> bool {
    error.downcast_ref::<ServerError>().is_some_and(|error| error.code == NOT_ADMITTED)
        || error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::InvalidData)
}
