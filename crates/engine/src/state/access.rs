//! Who a token stands for, and what a prefix lets it see.

use std::sync::Arc;

use quoron_proto::internal::TokenRecord;
use quoron_proto::v1::{ListTokensResponse, Token};

use super::{State, replace};
use crate::refusal::{Reason, Refusal, quoted};

impl State {
    pub fn token_by_hash(&self, hash: &[u8]) -> Option<&Token> {
        self.tokens.get(self.token_names.get(hash)?)?.token.as_ref()
    }

    /// The sessions and codes of a token; for an empty name, the tokens that stand by themselves.
    pub(crate) fn tokens_of(&self, owner: &str) -> impl Iterator<Item = &Token> {
        self.tokens.values().filter_map(|record| record.token.as_ref()).filter(move |token| token.owner == owner)
    }

    pub fn list_tokens(&self) -> ListTokensResponse {
        ListTokensResponse { tokens: self.tokens.values().filter_map(|record| record.token.clone()).collect() }
    }

    /// The same state, in which only tasks with this prefix can be named, matched or listed.
    pub fn scoped(self, prefix: &str) -> Self {
        Self { scope: prefix.to_owned(), ..self }
    }

    pub(crate) fn in_scope(&self, name: &str) -> bool {
        name.starts_with(&self.scope)
    }

    /// A task's name, as far as the caller may know it.
    pub(crate) fn shown<'a>(&self, name: &'a str) -> &'a str {
        if self.in_scope(name) { name } else { "another task" }
    }

    pub(crate) fn check_scope(&self, name: &str) -> Result<(), Refusal> {
        if self.in_scope(name) {
            return Ok(());
        }
        let what = if name.is_empty() { "the whole cluster".to_owned() } else { quoted(name) };
        Err(Refusal::new(
            Reason::OutsidePrefix,
            format!("this token is for tasks that start with {}, not for {what}", quoted(&self.scope)),
        ))
    }

    pub(crate) fn set_token(&mut self, name: String, new: Option<Arc<TokenRecord>>) {
        if let Some(old) = replace(&mut self.tokens, name.clone(), new.clone()) {
            self.token_names.remove(&old.hash[..]);
        }
        if let Some(new) = new {
            self.token_names.insert(new.hash.to_vec(), name);
        }
    }
}
