use std::collections::BTreeMap;
use std::sync::Arc;

use crate::driver::Failure;
use crate::mysql::MySql;
use crate::pool::{Pool, Resets};
use crate::postgres::Postgres;
use crate::sqlite::Sqlite;
use crate::step::Errand;
use crate::url::ServerUrl;
use crate::{End, Outcome, Request, step};

/// A fault in the configuration. It never quotes a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("datasource {name}: {problem}")]
    Url { name: String, problem: String },
    #[error("the limit on connections per datasource must be at least 1")]
    NoConnections,
}

/// An agent's databases, by name.
pub struct Datasources {
    pools: BTreeMap<String, AnyPool>,
    passwords: Vec<String>,
}

enum AnyPool {
    Postgres(Arc<Pool<Postgres>>),
    MySql(Arc<Pool<MySql>>),
    Sqlite(Arc<Pool<Sqlite>>),
}

impl Datasources {
    /// Checks the URLs. Connections are made when steps need them, up to `max_connections` for each datasource.
    pub fn new(urls: &BTreeMap<String, String>, max_connections: usize) -> Result<Datasources, Error> {
        if max_connections == 0 {
            return Err(Error::NoConnections);
        }
        let resets = Resets::default();
        let mut passwords = Vec::new();
        let mut open = |url: &str| -> Result<AnyPool, Failure> {
            let mut server = |rest| ServerUrl::parse(rest).inspect(|url| passwords.extend(url.password_spellings()));
            let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
            Ok(match scheme.to_ascii_lowercase().as_str() {
                "postgres" | "postgresql" => {
                    AnyPool::Postgres(Pool::new(Postgres::new(server(rest)?)?, max_connections, &resets))
                }
                "mysql" | "mariadb" => AnyPool::MySql(Pool::new(MySql::new(server(rest)?)?, max_connections, &resets)),
                "sqlite" => AnyPool::Sqlite(Pool::new(Sqlite::new(rest)?, max_connections, &resets)),
                _ => return Err("the URL must start with postgres://, mysql://, mariadb:// or sqlite:".into()),
            })
        };
        let mut pools = BTreeMap::new();
        for (name, url) in urls {
            let pool = open(url).map_err(|problem| Error::Url { name: name.clone(), problem: problem.to_string() })?;
            pools.insert(name.clone(), pool);
        }
        Ok(Datasources { pools, passwords })
    }

    /// Every password, both decoded and as its URL spells it, for masking in output.
    pub fn passwords(&self) -> Vec<String> {
        self.passwords.clone()
    }

    pub async fn execute(&self, request: Request<'_>) -> Outcome {
        self.serve(request, Errand::RunScript).await
    }

    /// Ends the session of an earlier fence that holds the request's lock, if any, and waits until it is gone. Ignores
    /// the script. Like `execute`, it fails if a later fence holds the lock.
    pub async fn end_leftover(&self, request: Request<'_>) -> Outcome {
        self.serve(Request { once: None, ..request }, Errand::EndLeftover).await
    }

    async fn serve(&self, request: Request<'_>, errand: Errand) -> Outcome {
        // Boxed, so that a caller's future does not grow by the size of the largest driver's.
        match self.pools.get(request.datasource) {
            Some(AnyPool::Postgres(pool)) => Box::pin(step::execute(pool, request, errand)).await,
            Some(AnyPool::MySql(pool)) => Box::pin(step::execute(pool, request, errand)).await,
            Some(AnyPool::Sqlite(pool)) => Box::pin(step::execute(pool, request, errand)).await,
            None => Outcome::without_statements(End::Failed(format!(
                "this agent has no datasource {0}; start it with --datasource {0}=URL",
                request.datasource
            ))),
        }
    }
}
