//! Tokens.

use bytes::Bytes;
use quoron_proto::internal::TokenRecord;
use quoron_proto::v1::{CreateTokenRequest, Token};

use super::Draft;
use crate::limits::MAX_TOKENS;
use crate::refusal::{Reason, Refusal, quoted, suggestion};
use crate::state::Key;
use crate::time::{span, stamp};
use crate::validate;

impl Draft {
    /// The token's text never reaches the engine, so it is in no entry, receipt or backup.
    pub fn create_token(&mut self, request: &CreateTokenRequest, hash: Bytes) -> Result<Token, Refusal> {
        validate::token(request)?;
        if self.state.tokens.contains_key(&request.name) {
            return Err(Refusal::new(
                Reason::TokenExists,
                format!("a token named {} already exists", quoted(&request.name)),
            ));
        }
        if self.state.tokens.len() >= MAX_TOKENS && self.state.tokens_of("").count() >= MAX_TOKENS {
            return Err(Refusal::new(Reason::LimitReached, format!("a cluster has at most {MAX_TOKENS} tokens")));
        }
        let token = Token {
            name: request.name.clone(),
            role: request.role,
            prefix: request.prefix.clone(),
            expire_time: request.ttl.map(|_| stamp(self.now + span(request.ttl))),
            create_time: Some(stamp(self.now)),
            ..Token::default()
        };
        self.put_token(&request.name, Some(TokenRecord { token: Some(token.clone()), hash }));
        Ok(token)
    }

    pub fn revoke_token(&mut self, name: &str) -> Result<(), Refusal> {
        if !self.state.tokens.contains_key(name) {
            let hint = suggestion(name, self.state.tokens.keys().map(String::as_str));
            return Err(Refusal::new(Reason::TokenNotFound, format!("there is no token {}{hint}", quoted(name))));
        }
        let derived: Vec<String> = self.state.tokens_of(name).map(|token| token.name.clone()).collect();
        derived.iter().map(String::as_str).chain([name]).for_each(|name| self.put_token(name, None));
        Ok(())
    }

    pub(super) fn put_token(&mut self, name: &str, record: Option<TokenRecord>) {
        self.dirty.insert(Key::Token(name.to_owned()));
        self.state.set_token(name.to_owned(), record.map(Into::into));
    }
}
