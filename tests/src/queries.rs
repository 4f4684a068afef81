//! What tests often ask of a cluster. These calls go through the typed client, which is cheap enough to poll.

use quoron_client::{Client, Error};
use quoron_proto::v1::{self, Run, RunState, Task};

use crate::{Cluster, block_on, wait_for, wait_for_some};

impl Cluster {
    /// Makes any call, as in `cluster.call(|client| client.get_settings(request))`.
    pub fn call<'a, T, F>(&'a self, call: impl FnOnce(&'a Client) -> F) -> Result<T, Error>
    where
        T: Send,
        F: Future<Output = Result<T, Error>> + Send,
    {
        block_on(call(&self.client))
    }

    #[track_caller]
    pub fn status(&self) -> v1::Cluster {
        self.call(|client| client.get_cluster(v1::GetClusterRequest {})).expect("the cluster's status")
    }

    /// The leader's name. It waits out an election.
    #[track_caller]
    pub fn leader(&self) -> String {
        self.status().leader
    }

    /// The name of a server that the leader reaches.
    #[track_caller]
    pub fn follower(&self) -> String {
        wait_for_some("a follower", || {
            let v1::Cluster { servers, leader, .. } = self.status();
            servers.into_iter().find(|server| server.reachable && server.name != leader).map(|server| server.name)
        })
    }

    /// Waits until every server votes and has the leader's whole log.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        wait_for("all servers to catch up", || {
            let status = self.call(|client| client.get_cluster(v1::GetClusterRequest {}));
            let servers = status.map_or_default(|status| status.servers);
            servers.iter().filter(|server| server.voter && server.reachable && server.lag == 0).count()
                == self.servers.len()
        });
    }

    #[track_caller]
    pub fn task(&self, name: &str) -> Task {
        self.call(|client| client.get_task(v1::GetTaskRequest { name: name.to_owned() })).expect("the task")
    }

    /// All tasks, by name.
    #[track_caller]
    pub fn tasks(&self) -> Vec<Task> {
        all_pages(|page_token| {
            let request = v1::ListTasksRequest { page_token, ..Default::default() };
            self.call(|client| client.list_tasks(request)).map(|page| (page.tasks, page.next_page_token))
        })
    }

    /// A task's whole journal, newest first.
    #[track_caller]
    pub fn runs(&self, task: &str) -> Vec<Run> {
        all_pages(|page_token| {
            let request = v1::ListRunsRequest { task: task.to_owned(), page_token, ..Default::default() };
            self.call(|client| client.list_runs(request)).map(|page| (page.runs, page.next_page_token))
        })
    }

    #[track_caller]
    pub fn run(&self, task: &str, number: u64) -> Run {
        self.call(|client| client.get_run(v1::GetRunRequest { task: task.to_owned(), number })).expect("the run")
    }

    /// Asks for a run, and returns its number.
    #[track_caller]
    pub fn start_run(&self, task: &str) -> u64 {
        let request = v1::RunTasksRequest { names: vec![task.to_owned()], ..Default::default() };
        self.call(|client| client.run_tasks(request)).expect("a run is queued").runs[0].number
    }

    /// Waits until a run is in a state. It fails at once if the run ends otherwise.
    #[track_caller]
    pub fn wait_for_state(&self, task: &str, number: u64, state: RunState) -> Run {
        wait_for_some(&format!("{task}.{number} to be {state:?}"), || {
            let run = self.run(task, number);
            assert!(run.state() == state || run.end_time.is_none(), "expected {state:?}: {run:#?}");
            (run.state() == state).then_some(run)
        })
    }

    /// Asks for a run, and waits for its success.
    #[track_caller]
    pub fn complete_run(&self, task: &str) -> Run {
        self.wait_for_state(task, self.start_run(task), RunState::Succeeded)
    }
}

#[track_caller]
fn all_pages<T>(fetch: impl Fn(String) -> Result<(Vec<T>, String), Error>) -> Vec<T> {
    let (mut all, mut token) = fetch(String::new()).expect("the first page");
    while !token.is_empty() {
        let (page, next) = fetch(token).expect("a further page");
        all.extend(page);
        token = next;
    }
    all
}
