//! `SessionService`.

use quoron_proto::v1::session_service_server::SessionService;
use quoron_proto::v1::{
    CreateSignInCodeRequest, EndSessionRequest, GetCallerRequest, StartSessionRequest, Token, TokenKind,
};
use tonic::{Request, Response};

use super::envelope::Changing;
use super::{Api, Reply, open, principal};

impl Api {
    async fn derive(&self, request: Request<impl Changing>, kind: TokenKind) -> Reply<Token> {
        let caller = principal(request.extensions()).token.clone();
        let (envelope, _) = open(request);
        self.issue(envelope, move |draft, hash| draft.derive_token(&caller, kind, hash)).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl SessionService for Api {
    async fn create_sign_in_code(&self, request: Request<CreateSignInCodeRequest>) -> Reply<Token> {
        self.derive(request, TokenKind::SignInCode).await
    }

    async fn start_session(&self, request: Request<StartSessionRequest>) -> Reply<Token> {
        self.derive(request, TokenKind::Session).await
    }

    async fn end_session(&self, request: Request<EndSessionRequest>) -> Reply<()> {
        let caller = principal(request.extensions()).token.clone();
        if caller.kind() != TokenKind::Session {
            return Ok(Response::new(()));
        }
        self.0.write(open(request).0, move |draft| draft.revoke_token(&caller.name)).await
    }

    async fn get_caller(&self, request: Request<GetCallerRequest>) -> Reply<Token> {
        Ok(Response::new(principal(request.extensions()).token.clone()))
    }
}
