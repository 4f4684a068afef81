//! The limits that the server keeps. The engine's are tested in that crate.

use prost::Message;
use quoron_proto::MAX_REQUEST_BYTES;
use quoron_proto::v1::{CreateTaskRequest, Task};
use tonic::Code;

use crate::support::*;

#[test]
fn a_request_is_read_up_to_the_limit_and_no_further() {
    let cluster = servers(1).start();
    let refusal = |bytes: usize| {
        let mut task = Task { description: "x".repeat(bytes), ..Task::default() };
        let request =
            |task: Task| CreateTaskRequest { task: Some(task), request_id: "id".into(), validate_only: false };
        let overhead = request(task.clone()).encoded_len() - bytes;
        task.description.truncate(bytes - overhead);
        cluster.call(|client| client.create_task(request(task))).unwrap_err()
    };
    assert_eq!(refusal(MAX_REQUEST_BYTES).code(), Code::InvalidArgument);
    assert_mentions(&refusal(MAX_REQUEST_BYTES + 1).to_string(), &[&MAX_REQUEST_BYTES.to_string()]);
    assert!(cluster.tasks().is_empty());
}
