//! Sign-in codes and sessions: short-lived tokens that stand for a longer-lived one.

use bytes::Bytes;
use quoron_proto::internal::TokenRecord;
use quoron_proto::v1::{Token, TokenKind};

use super::Draft;
use crate::limits::{MAX_SESSIONS, MAX_SESSIONS_PER_OWNER, SESSION_LIFETIME, SIGN_IN_CODE_LIFETIME};
use crate::refusal::{Reason, Refusal};
use crate::time::{micros, stamp};

impl Draft {
    /// Makes a code or a session with the rights of `caller`, and uses `caller` up if that is a code.
    pub fn derive_token(&mut self, caller: &Token, kind: TokenKind, hash: Bytes) -> Result<Token, Refusal> {
        let is_stored = caller.create_time.is_some();
        if is_stored && !self.state.tokens.contains_key(&caller.name) {
            return Err(Refusal::new(
                Reason::TokenNotFound,
                "the code has been used already, or its token was revoked",
            ));
        }
        if caller.kind() == TokenKind::Session && kind == TokenKind::SignInCode {
            // The code would start a session that ends later than this one.
            return Err(Refusal::new(Reason::NotPossibleNow, "a session cannot make a sign-in code"));
        }
        let owner = if caller.kind() == TokenKind::Unspecified { &caller.name } else { &caller.owner };
        let (mut own, mut others) = (Vec::new(), 0);
        let mut spent = Vec::from_iter((caller.kind() == TokenKind::SignInCode).then(|| caller.name.clone()));
        for token in self
            .state
            .tokens
            .values()
            .filter_map(|record| record.token.as_ref())
            .filter(|token| !token.owner.is_empty())
        {
            match token.owner == *owner {
                _ if micros(token.expire_time) <= self.now => spent.push(token.name.clone()),
                true => own.push((micros(token.create_time), token.name.clone())),
                false => others += 1,
            }
        }
        if others >= MAX_SESSIONS {
            return Err(Refusal::new(Reason::LimitReached, format!("a cluster has at most {MAX_SESSIONS} sessions")));
        }
        own.sort_unstable();
        spent.extend(own.into_iter().rev().skip(MAX_SESSIONS_PER_OWNER - 1).map(|(_, name)| name));

        // Nothing outlives its owner, and a session cannot renew itself.
        let limit = match caller.kind() {
            TokenKind::Session => caller.expire_time,
            _ => self.state.tokens.get(owner).and_then(|record| record.token.as_ref()?.expire_time),
        };
        let lifetime = if kind == TokenKind::SignInCode { SIGN_IN_CODE_LIFETIME } else { SESSION_LIFETIME };
        let end = limit.map_or(self.now + lifetime, |_| micros(limit).min(self.now + lifetime));
        let token = Token {
            // No other token's name has a space.
            name: format!("console {:.12}", hex::encode(&hash)),
            expire_time: Some(stamp(end)),
            create_time: Some(stamp(self.now)),
            kind: kind.into(),
            owner: owner.clone(),
            ..caller.clone()
        };
        spent.iter().for_each(|name| self.put_token(name, None));
        self.put_token(&token.name, Some(TokenRecord { token: Some(token.clone()), hash }));
        Ok(token)
    }
}
