//! The web console. It keeps no data and no rights of its own: each page makes calls to the API with the token in
//! the visitor's cookie. Templates escape all text.

mod actions;
mod draw;
mod fields;
mod pages;
mod response;
mod sign_in;
mod visit;
mod widgets;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::{Request, Response};
use axum::response::Redirect;
use axum::routing::{get, post};
use tonic::body::Body;
use tower::util::BoxCloneSyncService;

pub use sign_in::sign_in_link;

/// The way to the API of the server that the console is part of.
pub type Transport = BoxCloneSyncService<Request<Body>, Response<Body>, !>;

/// A form may hold the largest task, encoded.
const MAX_FORM_BYTES: usize = 12 << 20;

#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    transport: OnceLock<Transport>,
    is_https: bool,
    layouts: draw::Layouts,
}

impl Console {
    pub fn new(is_https: bool) -> Self {
        Self(Arc::new(Shared { transport: OnceLock::new(), is_https, layouts: draw::Layouts::default() }))
    }

    /// The server needs the routes before it exists, so it is given afterwards.
    pub fn connect(&self, transport: Transport) {
        self.0.transport.get_or_init(|| transport);
    }

    pub fn routes(&self) -> Router {
        Router::new()
            .route("/", get(Redirect::to("/console")))
            .route("/console", get(pages::overview))
            .route("/console/tasks", get(pages::tasks))
            .route("/console/task", get(pages::task))
            .route("/console/output", get(pages::output))
            .route("/console/graph", get(pages::graph))
            .route("/console/history", get(pages::history))
            .route("/console/edit", get(pages::editor).post(pages::save))
            .route("/console/act", post(actions::act))
            .route("/console/sign-in", get(sign_in::page).post(sign_in::enter))
            .route("/console/sign-out", post(sign_in::leave))
            .route(
                "/console/style.css",
                get(|| async { response::asset("text/css", include_str!("../assets/style.css")) }),
            )
            .route(
                "/console/script.js",
                get(|| async { response::asset("text/javascript", include_str!("../assets/script.js")) }),
            )
            .route(
                "/console/icon.svg",
                get(|| async { response::asset("image/svg+xml", include_str!("../assets/icon.svg")) }),
            )
            .with_state(self.clone())
    }
}
