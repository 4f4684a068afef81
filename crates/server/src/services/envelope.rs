//! What all changing requests have in common.

use prost::Name;
use quoron_engine::{Caller, Envelope, listed};
use quoron_proto::keyword;
use quoron_proto::v1;
use tonic::{Extensions, Request};

use crate::auth::Principal;
use crate::gate::FORWARD_ID;

pub trait Changing: Name {
    fn request_id(&self) -> &str;
    fn validate_only(&self) -> bool;
    /// What it names, for the audit record. Never a script or a parameter's value, which may hold anything.
    fn subject(&self) -> String;
}

macro_rules! changing {
    ($($message:ident: |$request:ident| $validate_only:expr, $subject:expr;)*) => {$(
        impl Changing for v1::$message {
            fn request_id(&self) -> &str {
                &self.request_id
            }

            fn validate_only(&self) -> bool {
                let $request = self;
                $validate_only
            }

            fn subject(&self) -> String {
                let $request = self;
                $subject
            }
        }
    )*};
}

changing! {
    CreateTaskRequest: |it| it.validate_only, name_of(it.task.as_ref());
    UpdateTaskRequest: |it| it.validate_only, name_of(it.task.as_ref());
    DeleteTaskRequest: |it| it.validate_only, it.name.clone();
    ActivateTaskRequest: |it| it.validate_only, it.name.clone();
    DeactivateTaskRequest: |it| it.validate_only, it.name.clone();
    ApplyTasksRequest: |it| it.validate_only, chosen(it.tasks.iter().map(|task| &task.name), &it.prune_selector);
    ChangeTasksRequest: |it| it.validate_only, format!("{}: {}", keyword(it.action()), chosen(&it.names, &it.selector));
    LinkTasksRequest: |it| it.validate_only, format!("{} after {}", it.child, it.parent);
    UnlinkTasksRequest: |it| it.validate_only, format!("{} after {}", it.child, it.parent);
    DeletePoolRequest: |it| it.validate_only, it.name.clone();
    RunTasksRequest: |it| it.validate_only, chosen(&it.names, &it.selector);
    BackfillTaskRequest: |it| it.validate_only, format!("{} {}..{}", it.task, it.from, it.to);
    RetryRunRequest: |it| it.validate_only, run_of(&it.task, it.number);
    CancelRunRequest: |it| it.validate_only, run_of(&it.task, it.number);
    TruncateJournalsRequest: |it| it.validate_only, chosen(&it.names, &it.selector);
    DrainAgentRequest: |it| it.validate_only, format!("{}{}", it.name, if it.undo { " (undo)" } else { "" });
    UpdateSettingsRequest: |it| it.validate_only, settings_of(it);
    PauseRequest: |_it| false, _it.task.clone();
    ResumeRequest: |_it| false, _it.task.clone();
    CreateTokenRequest: |it| it.validate_only, it.name.clone();
    RevokeTokenRequest: |it| it.validate_only, it.name.clone();
    CreateSignInCodeRequest: |_it| false, String::new();
    StartSessionRequest: |_it| false, String::new();
    EndSessionRequest: |_it| false, String::new();
    RemoveServerRequest: |it| it.validate_only, it.name.clone();
    TransferLeadershipRequest: |_it| false, _it.name.clone();
}

fn name_of(task: Option<&v1::Task>) -> String {
    task.map_or_default(|task| task.name.clone())
}

fn chosen<'a>(names: impl IntoIterator<Item = &'a String>, selector: &str) -> String {
    let names = listed(names.into_iter().map(String::as_str), ", ");
    if selector.is_empty() { names } else { format!("-l {selector} {names}").trim_end().to_owned() }
}

fn run_of(task: &str, number: u64) -> String {
    if number == 0 { task.to_owned() } else { format!("{task}.{number}") }
}

fn settings_of(request: &v1::UpdateSettingsRequest) -> String {
    let set = quoron_proto::reflect::dynamic(&request.settings.unwrap_or_default());
    let masked = request.update_mask.iter().flat_map(|mask| &mask.paths);
    format!("{} {}", set.to_text_format(), chosen(masked, "")).trim().to_owned()
}

/// The gate lets no call through to a service without one.
pub fn principal(extensions: &Extensions) -> &Principal {
    extensions.get().expect("the gate has authenticated the call")
}

pub fn open<R: Changing>(request: Request<R>) -> (Envelope, R) {
    let (metadata, extensions, request) = request.into_parts();
    let forward_id = metadata.get(FORWARD_ID).and_then(|id| id.to_str().ok()).unwrap_or_default();
    let id = if request.request_id().is_empty() { forward_id } else { request.request_id() };
    let (name, prefix) = (principal(&extensions).name(), principal(&extensions).token.prefix.clone());
    (Envelope::new(&request, id, request.validate_only()).from(Caller { name, prefix }, request.subject()), request)
}
