//! `AccessService`.

use bytes::Bytes;
use quoron_engine::{Draft, Envelope, Refusal};
use quoron_proto::v1::access_service_server::AccessService;
use quoron_proto::v1::{
    CreateTokenRequest, ListAuditEntriesRequest, ListAuditEntriesResponse, ListTokensRequest, ListTokensResponse,
    RevokeTokenRequest, Token,
};
use tonic::{Request, Response, Status};

use super::{Api, Reply, open};
use crate::auth;

impl Api {
    /// Draws a token's text, and has `store` keep its hash.
    pub(super) async fn issue(
        &self,
        envelope: Envelope,
        store: impl FnOnce(&mut Draft, Bytes) -> Result<Token, Refusal> + Send + 'static,
    ) -> Result<Token, Status> {
        let seed = uuid::Uuid::new_v4().simple().to_string();
        let hash = auth::hash(&self.0.secret.token_text(&seed)).to_vec().into();
        // The engine keeps its reply for a repeat of the request, so that holds the seed and not the text.
        let token =
            self.0.write(envelope, move |draft| Ok(Token { text: seed, ..store(draft, hash)? })).await?.into_inner();
        Ok(Token { text: self.0.secret.token_text(&token.text), ..token })
    }
}

#[tonic::async_trait]
impl AccessService for Api {
    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<Token> {
        let (envelope, request) = open(request);
        let is_trial = request.validate_only;
        let token = self.issue(envelope, move |draft, hash| draft.create_token(&request, hash)).await?;
        Ok(Response::new(if is_trial { Token { text: String::new(), ..token } } else { token }))
    }

    async fn list_tokens(&self, _: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        Ok(Response::new(self.0.read().await?.list_tokens()))
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Reply<()> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.revoke_token(&request.name)).await
    }

    async fn list_audit_entries(&self, request: Request<ListAuditEntriesRequest>) -> Reply<ListAuditEntriesResponse> {
        let state = self.0.read().await?;
        self.0
            .with_journal(move |journal| state.list_audit_entries(journal, request.get_ref()))
            .await
            .map(Response::new)
    }
}
