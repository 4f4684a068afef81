//! A request by someone who is signed in.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use axum::http::request::Parts;
use maud::{Html, html};
use quoron_proto::v1::agent_service_client::AgentServiceClient;
use quoron_proto::v1::cluster_service_client::ClusterServiceClient;
use quoron_proto::v1::insight_service_client::InsightServiceClient;
use quoron_proto::v1::overview_service_client::OverviewServiceClient;
use quoron_proto::v1::run_service_client::RunServiceClient;
use quoron_proto::v1::session_service_client::SessionServiceClient;
use quoron_proto::v1::task_service_client::TaskServiceClient;
use quoron_proto::v1::{GetCallerRequest, Role, Token};
use sha2::{Digest, Sha256};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use crate::fields::Fields;
use crate::response::Failure;
use crate::widgets::words;
use crate::{Console, MAX_FORM_BYTES, Transport};

pub const COOKIE_NAME: &str = "quoron_session";

#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

pub type Api = InterceptedService<Transport, Bearer>;

impl Console {
    pub(crate) fn api(&self, token: &str) -> Result<Api, Status> {
        let transport = self.0.transport.get().ok_or_else(|| Status::unavailable("the server is still starting"))?;
        let bearer = format!("Bearer {token}").parse().map_err(|_| Status::unauthenticated("that is no token"))?;
        Ok(InterceptedService::new(transport.clone(), Bearer(bearer)))
    }
}

pub struct Visit {
    pub console: Console,
    pub query: Fields,
    pub api: Api,
    caller: Token,
    /// Only a page of this session knows it. Cookies alone would not do: a site on another port of the host sends them too.
    proof: String,
}

fn session(headers: &HeaderMap) -> &str {
    let mut cookies =
        headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok()).flat_map(|all| all.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('=')).unwrap_or_default()
}

impl FromRequestParts<Console> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Failure> {
        let session = session(&parts.headers);
        let api = console.api(session)?;
        let caller = SessionServiceClient::new(api.clone()).get_caller(GetCallerRequest {}).await?.into_inner();
        // Not the plain hash, which the cluster stores.
        let proof = hex::encode(Sha256::digest(format!("form {session}")));
        let query = Fields::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self { console: console.clone(), query, api, caller, proof })
    }
}

macro_rules! clients {
    ($($name:ident: $client:ident),*) => {$(
        pub fn $name(&self) -> $client<Api> {
            $client::new(self.api.clone())
        }
    )*};
}

impl Visit {
    clients!(
        tasks: TaskServiceClient, runs: RunServiceClient, agents: AgentServiceClient, cluster: ClusterServiceClient,
        insights: InsightServiceClient, overview: OverviewServiceClient, sessions: SessionServiceClient
    );

    /// These only decide which controls are shown. The API decides what is allowed.
    pub fn may_operate(&self) -> bool {
        matches!(self.caller.role(), Role::Operator | Role::Admin)
    }

    pub fn may_define(&self) -> bool {
        self.caller.role() == Role::Admin
    }

    pub fn prefix(&self) -> &str {
        &self.caller.prefix
    }

    pub fn who(&self) -> String {
        let Token { name, owner, prefix, .. } = &self.caller;
        let scope = if prefix.is_empty() { String::new() } else { format!(" of {prefix}") };
        format!("{} · {}{scope}", if owner.is_empty() { name } else { owner }, words(self.caller.role()))
    }

    /// Goes into every form that changes something.
    pub fn proof(&self) -> Html {
        html! { input type="hidden" name="proof" value=(self.proof); }
    }

    /// Reads a form, if it came from a page of this session.
    pub async fn form(&self, body: Body) -> Result<Fields, Status> {
        let form = Fields::read(body, MAX_FORM_BYTES).await?;
        if Sha256::digest(form.get("proof")) != Sha256::digest(&self.proof) {
            return Err(Status::permission_denied("the form is not from this session's page; load the page again"));
        }
        Ok(form)
    }
}
