//! Who is calling, and whether they may.

use std::time::Duration;

use chrono::Utc;
use futures::FutureExt;
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use quoron_engine::State;
use quoron_engine::time::micros;
use quoron_proto::keyword;
use quoron_proto::v1::{Role, Token, TokenKind};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tonic::{Request, Status};

use crate::replica::Replica;
use crate::rights::{self, Right};
use crate::status;

/// Lets secret scanners, and this server, tell a token from other text.
const TOKEN_PREFIX: &str = "quoron_";
/// No token can have this name.
const SECRET_NAME: &str = "(secret)";
/// How long a follower waits to learn of a token that may just have been made.
const REPLICATION_WAIT: Duration = Duration::from_millis(300);
const RECHECK_PERIOD: Duration = Duration::from_secs(1);

pub type Hash = [u8; 32];

pub fn hash(text: &str) -> Hash {
    Sha256::digest(text).into()
}

/// A caller whose credential is good.
#[derive(Clone, Debug)]
pub struct Principal {
    pub token: Token,
    /// `None` for the cluster's secret.
    pub hash: Option<Hash>,
}

impl Principal {
    /// Who is recorded as having made a change.
    pub fn name(&self) -> String {
        let Token { name, owner, .. } = &self.token;
        if owner.is_empty() { name.clone() } else { format!("{owner} in the console") }
    }

    pub fn check_call(&self, path: &str, right: Right) -> Result<(), Status> {
        if self.token.kind() == TokenKind::SignInCode && path != "/quoron.v1.SessionService/StartSession" {
            return Err(status::denied("a sign-in code can only start a session".to_owned()));
        }
        self.check(right)
    }

    pub fn check(&self, right: Right) -> Result<(), Status> {
        let lack = match right {
            Right::Secret if self.hash.is_some() => "only the cluster's servers may make this call".to_owned(),
            Right::OnTasks(role) | Right::OnCluster(role) if !rights::includes(self.token.role(), role) => {
                format!(
                    "this needs the role {}, and the token has the role {}",
                    keyword(role),
                    keyword(self.token.role())
                )
            }
            Right::OnCluster(_) if !self.token.prefix.is_empty() => {
                format!(
                    "this concerns the whole cluster, and the token is for tasks that start with {:?}",
                    self.token.prefix
                )
            }
            _ => return Ok(()),
        };
        Err(status::denied(lack))
    }
}

fn live_token<'a>(state: &'a State, hash: &Hash) -> Option<&'a Token> {
    let is_live =
        |token: &&Token| token.expire_time.is_none() || micros(token.expire_time) > Utc::now().timestamp_micros();
    state.token_by_hash(hash).filter(is_live)
}

/// Resolves soon after a token is revoked or has expired.
pub async fn lapsed(replica: &Replica, hash: Hash) {
    loop {
        tokio::time::sleep(RECHECK_PERIOD).await;
        if replica.inspect(|state| live_token(state, &hash).is_none()) {
            return;
        }
    }
}

/// The cluster's secret, which is also the administrator's token.
pub struct Secret {
    own: String,
    /// Of the own secret and, during a rotation, of another.
    accepted: Vec<Hash>,
}

impl Secret {
    pub fn new(own: &str, others: &[String]) -> Self {
        Self { own: own.to_owned(), accepted: others.iter().map(|other| hash(other)).chain([hash(own)]).collect() }
    }

    /// Looks at the headers alone, so that nothing a stranger sends is read.
    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        replica: &Replica,
        caught_up: impl Future<Output = ()>,
    ) -> Result<Principal, Status> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let bearer = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let Some(text) = bearer.map(|(_, text)| text.trim()).filter(|text| !text.is_empty()) else {
            let message = "a token is required: send `authorization: Bearer TOKEN`; `quoron token show` prints it";
            return Err(status::unauthenticated(message));
        };
        let hash = hash(text);
        if self.accepted.iter().any(|accepted| accepted.ct_eq(&hash).into()) {
            let token = Token { name: SECRET_NAME.to_owned(), role: Role::Admin.into(), ..Token::default() };
            return Ok(Principal { token, hash: None });
        }
        let is_known = |state: &State| state.token_by_hash(&hash).is_some();
        if text.starts_with(TOKEN_PREFIX) && !replica.inspect(is_known) {
            let mut states = replica.watch();
            tokio::select! {
                _ = states.wait_for(is_known) => {}
                // A large entry before the token's may take seconds to apply.
                () = tokio::time::sleep(REPLICATION_WAIT).then(|()| caught_up) => {}
            }
        }
        replica.inspect(|state| match live_token(state, &hash) {
            Some(token) => Ok(Principal { token: token.clone(), hash: Some(hash) }),
            None if is_known(state) => Err(status::unauthenticated("the token has expired")),
            None => Err(status::unauthenticated("the token is not valid for this cluster")),
        })
    }

    /// The text of a token. The seed may be stored, as it is useless without the secret.
    pub fn token_text(&self, seed: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.own.as_bytes()).expect("HMAC takes a key of any length");
        let digest = mac.chain_update(seed).finalize().into_bytes();
        format!("{TOKEN_PREFIX}{}", hex::encode(digest))
    }

    /// A call of this server's own.
    pub fn authorized<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Ok(value) = format!("Bearer {}", self.own).parse() {
            request.metadata_mut().insert("authorization", value);
        }
        request
    }
}
