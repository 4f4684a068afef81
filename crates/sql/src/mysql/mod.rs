//! MySQL and MariaDB.

mod diagnosis;
mod processes;
mod session;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Error, IoError, Opts, OptsBuilder, SslOpts};
use quoron_template::Dialect;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::session::MySqlSession;
use crate::driver::{Driver, Failure, KEEPALIVE, POLL_PERIOD, within};
use crate::url::ServerUrl;

const UNKNOWN_THREAD: u16 = 1094;
const REFUSED_RETRY_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct MySql {
    options: Opts,
    /// For a server without TLS, if the URL allows that.
    plain_options: Option<Opts>,
    connect_timeout: Duration,
}

impl MySql {
    pub fn new(mut url: ServerUrl) -> Result<Self, Failure> {
        let socket = url.take("socket");
        let authority = url.take("ssl-ca");
        let default_mode = if authority.is_some() { "VERIFY_IDENTITY" } else { "PREFERRED" };
        let mode = url.take("ssl-mode").map_or(default_mode.into(), |mode| mode.to_ascii_uppercase());
        let tls = SslOpts::default()
            .with_danger_accept_invalid_certs(authority.is_none() && mode != "VERIFY_IDENTITY")
            .with_disable_built_in_roots(authority.is_some())
            .with_root_certs(authority.into_iter().map(|path| PathBuf::from(path).into()).collect());
        let tls = match mode.as_str() {
            "DISABLED" => None,
            "PREFERRED" | "REQUIRED" | "VERIFY_IDENTITY" => socket.is_none().then_some(tls),
            _ => return Err("ssl-mode must be DISABLED, PREFERRED, REQUIRED or VERIFY_IDENTITY".into()),
        };
        let plain = OptsBuilder::default()
            .ip_or_hostname(url.take("host").unwrap_or("localhost".into()))
            .tcp_port(url.take_port(3306)?)
            .socket(socket)
            .prefer_socket(false)
            .user(url.take("user"))
            .pass(url.take("password"))
            .db_name(url.take("dbname"))
            .tcp_keepalive(Some(KEEPALIVE))
            .setup(vec!["SET NAMES utf8mb4, autocommit = 1"]);
        let connect_timeout = url.take_connect_timeout()?;
        url.finish("ssl-mode, ssl-ca, socket and connect_timeout")?;
        let plain_options = (mode == "PREFERRED" && tls.is_some()).then(|| plain.clone().into());
        Ok(MySql { options: plain.ssl_opts(tls).into(), plain_options, connect_timeout })
    }

    async fn open(&self) -> Result<Conn, Error> {
        match (Conn::new(self.options.clone()).await, &self.plain_options) {
            (Err(Error::Driver(DriverError::NoClientSslFlagFromServer) | Error::Io(IoError::Tls(_))), Some(plain)) => {
                Conn::new(plain.clone()).await
            }
            (connected, _) => connected,
        }
    }
}

impl Driver for MySql {
    const DIALECT: Dialect = Dialect::MySql;
    type Session = MySqlSession;

    fn address(&self) -> String {
        let options = &self.options;
        options.socket().map_or_else(|| format!("{}:{}", options.ip_or_hostname(), options.tcp_port()), Into::into)
    }

    fn connect_timeout(&self) -> Duration {
        self.connect_timeout
    }

    async fn connect(&self) -> Result<MySqlSession, Failure> {
        Ok(MySqlSession::new(self.open().await.map_err(explain)?))
    }

    async fn diagnose(&self, session: u32) -> Result<String, Failure> {
        let mut helper = self.open().await.map_err(explain)?;
        let diagnosis = diagnosis::diagnose(&mut helper, session).await;
        helper.disconnect().await.ok();
        diagnosis
    }

    /// Ends the whole session: `KILL QUERY` can be caught by a handler, and makes `SLEEP` look successful.
    async fn interrupt(&self, session: u32, answered: &CancellationToken) -> Result<(), Failure> {
        let mut helper = loop {
            match within(self.connect_timeout, async { Ok(self.open().await) }).await? {
                Ok(helper) => break helper,
                Err(_) if answered.is_cancelled() => return Ok(()),
                // The server is there, but has no room for another connection yet.
                Err(Error::Server(_)) => sleep(REFUSED_RETRY_PERIOD).await,
                Err(error) => return Err(explain(error)),
            }
        };
        if !answered.is_cancelled() {
            within(self.connect_timeout, kill(&mut helper, &session.to_string())).await?;
            // The socket closes at once, but the rollback may take long.
            while within(self.connect_timeout, processes::is_listed(&mut helper, session)).await? {
                sleep(POLL_PERIOD).await;
            }
        }
        helper.disconnect().await.map_err(explain)
    }
}

async fn kill(connection: &mut Conn, session: &str) -> Result<(), Failure> {
    match connection.query_drop(format!("KILL CONNECTION {session}")).await {
        Err(Error::Server(error)) if error.code == UNKNOWN_THREAD => Ok(()),
        result => result.map_err(explain),
    }
}

/// The error without the driver's wrappers.
fn explain(error: Error) -> Failure {
    match error {
        Error::Server(error) => format!("{} (error {})", error.message, error.code).into(),
        Error::Io(IoError::Io(error)) => error.into(),
        Error::Driver(error) => error.into(),
        other => other.into(),
    }
}
