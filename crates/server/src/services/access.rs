//! `AccessService`.

use quoron_proto::v1::access_service_server::AccessService;
use quoron_proto::v1::{
    CreateTokenRequest, ListAuditEntriesRequest, ListAuditEntriesResponse, ListTokensRequest, ListTokensResponse,
    RevokeTokenRequest, Token,
};
use tonic::{Request, Response};

use super::{Api, Reply, open};
use crate::auth;

#[tonic::async_trait]
impl AccessService for Api {
    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Reply<Token> {
        let (envelope, request) = open(request);
        let (seed, is_trial) = (uuid::Uuid::new_v4().simple().to_string(), request.validate_only);
        let hash = auth::hash(&self.0.secret.token_text(&seed)).to_vec().into();
        // The engine keeps its reply for a repeat of the request, so that holds the seed and not the text.
        let create =
            move |draft: &mut quoron_engine::Draft| Ok(Token { text: seed, ..draft.create_token(&request, hash)? });
        let token = self.0.write(envelope, create).await?.into_inner();
        let text = if is_trial { String::new() } else { self.0.secret.token_text(&token.text) };
        Ok(Response::new(Token { text, ..token }))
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
