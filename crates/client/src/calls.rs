//! A method for each RPC that has a single reply.

use std::time::Duration;

use prost::Message;
use quoron_proto::v1::access_service_client::AccessServiceClient;
use quoron_proto::v1::agent_service_client::AgentServiceClient;
use quoron_proto::v1::cluster_service_client::ClusterServiceClient;
use quoron_proto::v1::insight_service_client::InsightServiceClient;
use quoron_proto::v1::member_service_client::MemberServiceClient;
use quoron_proto::v1::overview_service_client::OverviewServiceClient;
use quoron_proto::v1::run_service_client::RunServiceClient;
use quoron_proto::v1::session_service_client::SessionServiceClient;
use quoron_proto::v1::task_service_client::TaskServiceClient;
use quoron_proto::{MAX_REQUEST_BYTES, v1};

use crate::failover::{Deadline, Failover};
use crate::{Client, Error};

/// A request gets a further second for each of these.
const SLOWEST_BYTES_PER_SECOND: usize = 128 << 10;

impl Client {
    fn deadline_for(&self, request: &impl Message) -> Deadline {
        let extra = Duration::from_secs((request.encoded_len() / SLOWEST_BYTES_PER_SECOND) as u64);
        Deadline::After(self.timeouts.call.saturating_add(extra))
    }
}

/// A `read` is repeated as it is, a `write` under one `request_id`, and a `wait` has no deadline.
macro_rules! calls {
    ($($service:ident { $($kind:ident $method:ident($request:ident) -> $response:ty;)* })*) => {
        impl Client {
            $($(
                #[doc = concat!("Sends a [`v1::", stringify!($request), "`] to the cluster.")]
                pub async fn $method(&self, request: v1::$request) -> Result<$response, Error> {
                    let (deadline, request) = calls!(@$kind self, request);
                    let attempt = |connection| {
                        let mut service = $service::new(connection).max_decoding_message_size(MAX_REQUEST_BYTES);
                        let request = Clone::clone(&request);
                        async move { service.$method(request).await }
                    };
                    Failover::new(self, deadline).call(attempt).await
                }
            )*)*
        }

        #[cfg(test)]
        const CALLS: &[(&str, &str)] = &[$($((stringify!($request), stringify!($kind)),)*)*];
    };
    (@read $client:ident, $request:ident) => { ($client.deadline_for(&$request), $request) };
    (@wait $client:ident, $request:ident) => { (Deadline::None, $request) };
    (@write $client:ident, $request:ident) => {{
        let mut request = $request;
        if request.request_id.is_empty() {
            request.request_id = uuid::Uuid::new_v4().to_string();
        }
        ($client.deadline_for(&request), request)
    }};
}

calls! {
    TaskServiceClient {
        write create_task(CreateTaskRequest) -> v1::Task;
        read get_task(GetTaskRequest) -> v1::Task;
        read list_tasks(ListTasksRequest) -> v1::ListTasksResponse;
        write update_task(UpdateTaskRequest) -> v1::Task;
        write delete_task(DeleteTaskRequest) -> ();
        write activate_task(ActivateTaskRequest) -> v1::Task;
        write deactivate_task(DeactivateTaskRequest) -> v1::Task;
        write apply_tasks(ApplyTasksRequest) -> v1::ApplyTasksResponse;
        write change_tasks(ChangeTasksRequest) -> v1::ChangeTasksResponse;
        write link_tasks(LinkTasksRequest) -> v1::Task;
        write unlink_tasks(UnlinkTasksRequest) -> v1::Task;
        read list_pools(ListPoolsRequest) -> v1::ListPoolsResponse;
        write delete_pool(DeletePoolRequest) -> ();
    }
    RunServiceClient {
        write run_tasks(RunTasksRequest) -> v1::RunTasksResponse;
        write backfill_task(BackfillTaskRequest) -> v1::RunTasksResponse;
        write retry_run(RetryRunRequest) -> v1::Run;
        write cancel_run(CancelRunRequest) -> v1::Run;
        read get_run(GetRunRequest) -> v1::Run;
        wait wait_run(WaitRunRequest) -> v1::Run;
        read list_runs(ListRunsRequest) -> v1::ListRunsResponse;
        read list_day_summaries(ListDaySummariesRequest) -> v1::ListDaySummariesResponse;
        write truncate_journals(TruncateJournalsRequest) -> v1::TruncateJournalsResponse;
    }
    InsightServiceClient {
        read explain_task(ExplainTaskRequest) -> v1::ExplainTaskResponse;
        read check_tasks(CheckTasksRequest) -> v1::CheckTasksResponse;
        read get_durations(GetDurationsRequest) -> v1::Durations;
    }
    OverviewServiceClient {
        read get_overview(GetOverviewRequest) -> v1::Overview;
        read get_graph(GetGraphRequest) -> v1::Graph;
        read get_day(GetDayRequest) -> v1::Day;
    }
    SessionServiceClient {
        write create_sign_in_code(CreateSignInCodeRequest) -> v1::Token;
        write start_session(StartSessionRequest) -> v1::Token;
        write end_session(EndSessionRequest) -> ();
        read get_caller(GetCallerRequest) -> v1::Token;
    }
    AgentServiceClient {
        read list_agents(ListAgentsRequest) -> v1::ListAgentsResponse;
        write drain_agent(DrainAgentRequest) -> v1::Agent;
    }
    AccessServiceClient {
        write create_token(CreateTokenRequest) -> v1::Token;
        read list_tokens(ListTokensRequest) -> v1::ListTokensResponse;
        write revoke_token(RevokeTokenRequest) -> ();
        read list_audit_entries(ListAuditEntriesRequest) -> v1::ListAuditEntriesResponse;
    }
    MemberServiceClient {
        write remove_server(RemoveServerRequest) -> v1::Cluster;
        write transfer_leadership(TransferLeadershipRequest) -> v1::Cluster;
    }
    ClusterServiceClient {
        read get_cluster(GetClusterRequest) -> v1::Cluster;
        read get_settings(GetSettingsRequest) -> v1::Settings;
        write update_settings(UpdateSettingsRequest) -> v1::Settings;
        write pause(PauseRequest) -> ();
        write resume(ResumeRequest) -> ();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_of_the_api_has_a_method_that_is_safe_to_retry() {
        let task = quoron_proto::reflect::descriptor::<v1::Task>();
        for service in task.parent_pool().services() {
            for method in service.methods().filter(|method| !method.is_server_streaming()) {
                let request = method.input();
                let listed = CALLS.iter().find(|(name, _)| *name == request.name());
                let (_, kind) = listed.unwrap_or_else(|| panic!("{} has no method", method.name()));
                assert_eq!(*kind == "write", request.get_field_by_name("request_id").is_some(), "{}", method.name());
            }
        }
    }
}
