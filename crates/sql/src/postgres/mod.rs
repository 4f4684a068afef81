//! PostgreSQL. tokio-postgres logs in and cancels; statements go over `wire`, because that library gives neither
//! results as text for a statement with parameters nor the state of the transaction.

mod binding;
mod cron;
mod session;
mod tls;
mod transport;
mod wire;

use std::time::Duration;

use quoron_template::Dialect;
use tokio::io::{AsyncReadExt, sink};
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::{CancelToken, Config, NoTls};
use tokio_util::sync::CancellationToken;

pub use self::cron::{CronJobs, read_cron_jobs};
use self::session::PostgresSession;
use self::tls::Tls;
use self::transport::{Stream, Transport};
use self::wire::Wire;
use crate::driver::{Driver, Failure, Session, within};
use crate::url::ServerUrl;

/// A cancel that arrives before its statement is lost, so it is repeated.
const CANCEL_PERIOD: Duration = Duration::from_millis(250);
/// A function can catch a cancel. After this many, the session is ended.
const GENTLE_CANCELS: u32 = 4;

pub(crate) struct Postgres {
    transport: Transport,
    login: Config,
    connect_timeout: Duration,
}

#[derive(Clone)]
pub(crate) struct Handle {
    cancel: CancelToken,
    process: u64,
    is_encrypted: bool,
}

impl Postgres {
    pub fn new(mut url: ServerUrl) -> Result<Self, Failure> {
        let mut login = Config::new();
        // `transport` has done TLS by the time the library sees the stream.
        login.ssl_mode(SslMode::Disable).application_name(url.take("application_name").unwrap_or("quoron".into()));
        url.take("user").map(|user| login.user(user));
        url.take("password").map(|password| login.password(password));
        url.take("dbname").map(|database| login.dbname(database));
        url.take("options").map(|options| login.options(options));
        let transport = Transport::new(url.take("host"), url.take_port(5432)?, Tls::new(&mut url)?);
        let connect_timeout = url.take_connect_timeout()?;
        url.finish(
            "host, port, user, password, dbname, options, application_name, connect_timeout, sslmode, sslrootcert, \
             sslcert and sslkey",
        )?;
        Ok(Postgres { transport, login, connect_timeout })
    }

    /// Tries with or without TLS, and then the other way if `sslmode` allows both.
    async fn with_either_encryption<T, F>(&self, attempt: impl Fn(bool) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (encrypt, has_second_choice) = self.transport.choices();
        match attempt(encrypt).await {
            Err(error) if has_second_choice && transport::other_choice_may_help(&error) => {
                attempt(!encrypt).await.map_err(|_| error)
            }
            connected => connected,
        }
    }

    async fn log_in(&self, (mut stream, is_encrypted): (Stream, bool)) -> Result<PostgresSession, Failure> {
        // Dropping the library's connection before it is ever polled sends nothing, and frees the stream.
        let (client, connection) = self.login.connect_raw(&mut stream, NoTls).await.map_err(explain)?;
        let time_zone = connection.parameter("TimeZone").unwrap_or_default().to_owned();
        drop(connection);
        let handle = Handle { cancel: client.cancel_token(), process: 0, is_encrypted };
        Ok(PostgresSession::new(Wire::new(stream, time_zone), handle))
    }

    async fn cancel(&self, handle: &Handle) -> Result<(), Failure> {
        let (mut stream, _) = self.transport.open(handle.is_encrypted).await?;
        handle.cancel.cancel_query_raw(&mut stream, NoTls).await.map_err(explain)?;
        // The server closes when it has acted; a pooler drops the request of a client that left before that.
        tokio::io::copy(&mut stream.take(1024), &mut sink()).await.ok();
        Ok(())
    }

    async fn terminate(&self, handle: &Handle) -> Result<(), Failure> {
        let mut helper = self.connect().await?;
        helper.terminate(handle.process).await?;
        helper.close().await;
        Ok(())
    }
}

impl Driver for Postgres {
    const DIALECT: Dialect = Dialect::Postgres;
    type Session = PostgresSession;

    fn address(&self) -> String {
        self.transport.address()
    }

    fn connect_timeout(&self) -> Duration {
        self.connect_timeout
    }

    async fn connect(&self) -> Result<PostgresSession, Failure> {
        let attempt = |encrypt| async move { self.log_in(self.transport.open(encrypt).await?).await };
        self.with_either_encryption(attempt).await
    }

    async fn diagnose(&self, handle: Handle) -> Result<String, Failure> {
        let mut helper = self.connect().await?;
        let diagnosis = helper.diagnose(handle.process).await;
        helper.close().await;
        diagnosis
    }

    async fn interrupt(&self, handle: Handle, answered: &CancellationToken) -> Result<(), Failure> {
        let insist = async {
            let mut cancels = 0;
            loop {
                within(self.connect_timeout, self.cancel(&handle)).await?;
                tokio::time::sleep(CANCEL_PERIOD).await;
                cancels += 1;
                if cancels % GENTLE_CANCELS == 0 {
                    // A server with no room for this connection still takes cancels.
                    timeout(self.connect_timeout, self.terminate(&handle)).await.ok();
                }
            }
        };
        answered.run_until_cancelled(insist).await.unwrap_or(Ok(()))
    }
}

fn explain(error: tokio_postgres::Error) -> Failure {
    match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(refusal), _) => {
            Box::new(wire::ServerError { code: refusal.code().code().into(), text: refusal.message().into() })
        }
        (None, Some(cause)) => format!("{error}: {cause}").into(),
        (None, None) => error.into(),
    }
}
