//! The API through grpcurl, with no `.proto` file, against a follower.

use std::collections::BTreeSet;

use quoron_proto::v1::{AgentState, RunState};
use quoron_tests::{Cluster, wait_for_some};
use serde_json::{Value, json};

use crate::support::*;

struct Caller {
    cluster: Cluster,
    called: BTreeSet<String>,
    requests: u32,
}

impl Caller {
    #[track_caller]
    fn read(&mut self, method: &str, request: Value) -> Value {
        let method = format!("quoron.v1.{method}");
        let reply = call_follower(&self.cluster, &method, &request);
        self.called.insert(method);
        reply
    }

    #[track_caller]
    fn change(&mut self, method: &str, mut request: Value) -> Value {
        self.requests += 1;
        request["request_id"] = self.requests.to_string().into();
        self.read(method, request)
    }

    fn manage_tasks(&mut self) {
        let created = self.change("TaskService.CreateTask", json!({"task": scheduled_task("a", "@yearly", "date")}));
        assert!(created["status"]["nextFireTime"].is_string(), "{created}");
        assert_eq!(self.read("TaskService.GetTask", json!({"name": "a"})), created);
        let edit = json!({"task": {"name": "a", "description": "edited", "etag": created["etag"]}});
        let updated = self.change("TaskService.UpdateTask", edit);
        assert_eq!((&updated["description"], &updated["steps"]), (&json!("edited"), &created["steps"]));
        assert_eq!(self.change("TaskService.DeactivateTask", json!({"name": "a"}))["active"], false);
        assert_eq!(self.change("TaskService.ActivateTask", json!({"name": "a"}))["active"], true);

        let tasks = [shell_task("greet", "printf hello"), shell_task("held", HELD)];
        assert_eq!(self.change("TaskService.ApplyTasks", json!({"tasks": tasks}))["created"], 2);
        let page = self.read("TaskService.ListTasks", json!({"page_size": 2}));
        let rest = self.read("TaskService.ListTasks", json!({"page_token": page["nextPageToken"]}));
        assert_eq!([&page["tasks"][1]["name"], &rest["tasks"][0]["name"]], ["greet", "held"]);
        let change = json!({"action": "TASK_ACTION_DEACTIVATE", "names": ["a", "held"]});
        assert_eq!(self.change("TaskService.ChangeTasks", change)["count"], 2);
        self.change("TaskService.DeleteTask", json!({"name": "a"}));
        assert_eq!(task_names(&self.cluster), ["greet", "held"]);
    }

    fn manage_edges_and_pools(&mut self) {
        let edge = json!({"parent": "greet", "child": "held"});
        assert_eq!(self.change("TaskService.LinkTasks", edge.clone())["after"][0]["task"], "greet");
        assert_eq!(self.change("TaskService.UnlinkTasks", edge)["after"], Value::Null);

        self.change("TaskService.ApplyTasks", json!({"pools": {"kept": "4", "spare": "1"}}));
        self.change("TaskService.DeletePool", json!({"name": "spare"}));
        let listed = self.read("TaskService.ListPools", json!({}));
        assert_eq!(listed["pools"], json!([{"name": "kept", "capacity": "4", "used": "0"}]));
    }

    fn manage_runs(&mut self) {
        let started = self.change("RunService.RunTasks", json!({"names": ["greet", "held"]}));
        assert_eq!(started["runs"][0]["number"], "1");
        let greeting = json!({"task": "greet", "number": 1});
        let ended = self.read("RunService.WaitRun", greeting.clone());
        assert_eq!(ended["state"], "RUN_STATE_SUCCEEDED");
        assert_eq!(self.read("RunService.GetRun", greeting.clone())["steps"][0]["output"], "hello");
        assert_eq!(self.read("RunService.ListRuns", json!({"task": "greet"}))["runs"][0]["endTime"], ended["endTime"]);
        assert_eq!(self.read("RunService.ReadOutput", greeting)["data"], "aGVsbG8=");

        wait_until_held(&self.cluster, "held.1.1");
        self.change("RunService.CancelRun", json!({"task": "held"}));
        self.cluster.wait_for_state("held", 1, RunState::Cancelled);
        release(&self.cluster);
        self.change("RunService.RetryRun", json!({"task": "held", "number": 1}));
        self.cluster.wait_for_state("held", 1, RunState::Succeeded);
        self.look_into_runs();
        let days = self.read("RunService.ListDaySummaries", json!({"task": "greet"}));
        assert_eq!(days["days"][0]["counts"]["succeeded"], "1");
        assert_eq!(self.change("RunService.TruncateJournals", json!({"keep": 0}))["removedRecords"], "2");

        define(&self.cluster, [scheduled_task("yearly", "@yearly", "true")]);
        let range = json!({"task": "yearly", "from": "2020-01-01", "to": "2021-06-01"});
        assert_eq!(self.change("RunService.BackfillTask", range)["runs"][1]["scheduledTime"], "2021-01-01T00:00:00Z");
    }

    fn look_into_runs(&mut self) {
        let why = self.read("InsightService.ExplainTask", json!({"task": "greet"}));
        assert_mentions(why["sentences"][0].as_str().unwrap(), &["greet"]);
        let advice = self.read("InsightService.CheckTasks", json!({"names": ["greet"]}));
        assert_eq!(advice["findings"][0]["kind"], "FINDING_KIND_NO_TIMEOUT");
        let durations = self.read("InsightService.GetDurations", json!({"task": "greet"}));
        assert_eq!(durations["samples"], json!([durations["longest"]]));
    }

    fn manage_agents(&mut self) {
        self.cluster.wait_for_agent("a", AgentState::Alive);
        assert_eq!(self.change("AgentService.DrainAgent", json!({"name": "a"}))["drained"], true);
        let first = &self.read("AgentService.ListAgents", json!({}))["agents"][0];
        assert_eq!((&first["name"], &first["drained"]), (&json!("a"), &json!(true)));
    }

    fn manage_the_cluster(&mut self) {
        self.change("ClusterService.Pause", json!({}));
        let status = self.read("ClusterService.GetCluster", json!({}));
        assert_eq!((&status["paused"], status["servers"].as_array().unwrap().len()), (&json!(true), 3));
        self.change("ClusterService.Resume", json!({}));
        let settings = self.change("ClusterService.UpdateSettings", json!({"settings": {"concurrent": 7}}));
        assert_eq!((&settings["concurrent"], &settings["enabled"]), (&json!(7), &json!(true)));
        assert_eq!(self.read("ClusterService.GetSettings", json!({})), settings);
    }

    fn manage_access(&mut self) {
        let token = self.change("AccessService.CreateToken", json!({"name": "reader", "role": "ROLE_VIEWER"}));
        assert!(token["text"].is_string(), "{token}");
        let listed = &self.read("AccessService.ListTokens", json!({}))["tokens"][0];
        assert_eq!((&listed["name"], &listed["text"]), (&json!("reader"), &Value::Null));
        self.change("AccessService.RevokeToken", json!({"name": "reader"}));
        assert_eq!(self.read("AccessService.ListAuditEntries", json!({}))["entries"][0]["subject"], "reader");
    }

    fn sign_in(&mut self) {
        assert_eq!(self.read("SessionService.GetCaller", json!({}))["role"], "ROLE_ADMIN");
        let code = self.change("SessionService.CreateSignInCode", json!({}));
        assert_eq!(code["kind"], "TOKEN_KIND_SIGN_IN_CODE");
        assert_eq!(self.change("SessionService.StartSession", json!({}))["kind"], "TOKEN_KIND_SESSION");
        self.change("SessionService.EndSession", json!({}));
    }

    fn look_over_tasks(&mut self) {
        assert_eq!(self.read("OverviewService.GetOverview", json!({}))["due"][0]["name"], "yearly");
        assert_eq!(self.read("OverviewService.GetGraph", json!({"focus": "greet"}))["tasks"][0]["name"], "greet");
        let day = self.read("OverviewService.GetDay", json!({"date": "2020-01-01", "focus": "greet"}));
        assert_eq!(day["tasks"][0]["task"]["name"], "greet");
    }

    /// Reads a stream until it has shown `expected`. The deadline ends those that would go on for ever.
    fn stream(&mut self, method: &str, request: Value, expected: &str) {
        let method = format!("quoron.v1.{method}");
        wait_for_some(&method, || {
            let grpcurl = self.cluster.server(&self.cluster.follower()).grpcurl().flags(&["-max-time", "1"]);
            grpcurl.call(&method, &request).stdout.contains(expected).then_some(())
        });
        self.called.insert(method);
    }

    fn read_streams(&mut self) {
        self.stream("EventService.WatchEvents", json!({}), "resumeToken");
        self.stream("BackupService.CreateBackup", json!({}), "totalBytes");
        self.stream("HandlerService.Serve", json!({"registration": {"handlers": ["tick"]}}), "lease");
    }

    fn manage_members(&mut self) {
        let successor = self.cluster.follower();
        self.change("MemberService.TransferLeadership", json!({"name": successor}));
        wait_for_some("the new leader", || (self.cluster.leader() == successor).then_some(()));
        let follower = self.cluster.follower();
        self.change("MemberService.RemoveServer", json!({"name": follower, "validate_only": true}));
        assert_eq!(self.read("ClusterService.GetCluster", json!({}))["servers"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn a_follower_describes_and_answers_every_call() {
    let mut caller = Caller { cluster: servers(3).start(), called: BTreeSet::new(), requests: 0 };
    caller.manage_tasks();
    caller.manage_edges_and_pools();
    caller.manage_runs();
    caller.manage_agents();
    caller.manage_the_cluster();
    caller.manage_access();
    caller.sign_in();
    caller.look_over_tasks();
    caller.read_streams();
    caller.manage_members();

    let grpcurl = caller.cluster.server(&caller.cluster.follower()).grpcurl();
    let offered = BTreeSet::from_iter(grpcurl.methods("quoron."));
    assert_eq!(caller.called, offered, "every call of the API needs a line in this test");
    let description = grpcurl.run(&["describe"]).success();
    for method in &offered {
        assert_mentions(&description, &[&format!("rpc {} (", method.rsplit('.').next().unwrap())]);
    }
    assert_mentions(&grpcurl.run(&["describe", "quoron.v1.Task"]).success(), &["// When it fires", "string schedule"]);
}

#[test]
fn a_refusal_has_a_code_and_details_that_grpcurl_can_read() {
    let cluster = servers(1).start();
    create(&cluster, "taken");
    let stale = json!({"task": {"name": "taken", "description": "edited", "etag": "stale"}});
    for (method, request, expected) in [
        ("CreateTask", json!({"task": shell_task("taken", "date")}), ["Code: AlreadyExists", "TASK_EXISTS"]),
        ("CreateTask", json!({"task": {"name": "empty"}}), ["Code: InvalidArgument", r#""field": "task.steps""#]),
        ("GetTask", json!({"name": "absent"}), ["Code: NotFound", "TASK_NOT_FOUND"]),
        ("UpdateTask", stale, ["Code: Aborted", "ETAG_MISMATCH"]),
    ] {
        let before = cluster.tasks();
        let outcome = cluster.servers[0].grpcurl().call(&format!("quoron.v1.TaskService.{method}"), &request);
        assert_mentions(&outcome.failure(), &expected);
        assert_eq!(cluster.tasks(), before);
    }
}
