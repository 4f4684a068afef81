//! What each call requires. A call that is not listed requires the cluster's secret.

use quoron_proto::v1::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Health and the API's description.
    Nothing,
    /// This role or a higher one. A token with a prefix passes, and the engine confines it.
    OnTasks(Role),
    /// This role or a higher one, without a prefix.
    OnCluster(Role),
    Secret,
}

pub fn required(path: &str) -> Right {
    use Right::{Nothing, OnCluster, OnTasks, Secret};
    use Role::{Admin, Agent, Operator, Viewer};

    let (service, method) = path.trim_start_matches('/').split_once('/').unwrap_or((path, ""));
    match (service.trim_prefix("quoron.v1."), method) {
        ("grpc.health.v1.Health" | "/healthz" | "/readyz", _)
        | ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _) => Nothing,

        ("TaskService", "GetTask" | "ListTasks" | "ListPools")
        | ("RunService", "GetRun" | "WaitRun" | "ListRuns" | "ReadOutput" | "ListDaySummaries")
        | ("ClusterService", "GetCluster" | "GetSettings")
        | ("AgentService", "ListAgents")
        | ("InsightService" | "OverviewService" | "SessionService", _)
        | ("EventService", "WatchEvents") => OnTasks(Viewer),
        // The console holds no data: it makes its calls through this same check, with the token in its cookie.
        ("/" | "/console" | "console", _) => Nothing,
        ("/metrics", _) => OnCluster(Viewer),

        // `ChangeTasks` asks for more if it is to delete.
        ("TaskService", "ActivateTask" | "DeactivateTask" | "ChangeTasks")
        | ("RunService", "RunTasks" | "BackfillTask" | "RetryRun" | "CancelRun")
        | ("ClusterService", "Pause" | "Resume") => OnTasks(Operator),
        ("AgentService", "DrainAgent") => OnCluster(Operator),

        ("TaskService", "CreateTask" | "UpdateTask" | "DeleteTask" | "ApplyTasks" | "LinkTasks" | "UnlinkTasks")
        | ("RunService", "TruncateJournals") => OnTasks(Admin),
        ("TaskService", "DeletePool")
        | ("ClusterService", "UpdateSettings")
        | ("AccessService" | "BackupService" | "MemberService", _) => OnCluster(Admin),

        ("quoron.agent.v1.LinkService" | "HandlerService", _) => OnCluster(Agent),
        _ => Secret,
    }
}

pub fn includes(held: Role, needed: Role) -> bool {
    held == needed || held == Role::Admin || (held, needed) == (Role::Operator, Role::Viewer)
}
