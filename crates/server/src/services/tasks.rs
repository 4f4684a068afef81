//! `TaskService`.

use quoron_engine::validate;
use quoron_proto::v1::task_service_server::TaskService;
use quoron_proto::v1::{
    ActivateTaskRequest, ApplyTasksRequest, ApplyTasksResponse, ChangeTasksRequest, ChangeTasksResponse,
    CreateTaskRequest, DeactivateTaskRequest, DeletePoolRequest, DeleteTaskRequest, GetTaskRequest, LinkTasksRequest,
    ListPoolsRequest, ListPoolsResponse, ListTasksRequest, ListTasksResponse, Role, Task, TaskAction,
    UnlinkTasksRequest, UpdateTaskRequest,
};
use tonic::{Request, Response};

use super::{Api, Reply, open, principal};
use crate::core::off_thread;
use crate::rights::Right;
use crate::status::refused;

#[tonic::async_trait]
impl TaskService for Api {
    async fn create_task(&self, request: Request<CreateTaskRequest>) -> Reply<Task> {
        let (envelope, request) = open(request);
        let checked = validate::task(request.task).map_err(refused)?;
        self.0.write(envelope, |draft| draft.create_task(checked)).await
    }

    async fn get_task(&self, request: Request<GetTaskRequest>) -> Reply<Task> {
        let (state, request) = self.read(request).await?;
        state.get_task(&request.name).map(Response::new).map_err(refused)
    }

    async fn list_tasks(&self, request: Request<ListTasksRequest>) -> Reply<ListTasksResponse> {
        let (state, request) = self.read(request).await?;
        off_thread(move || state.list_tasks(&request)).await.map(Response::new)
    }

    async fn update_task(&self, request: Request<UpdateTaskRequest>) -> Reply<Task> {
        let (envelope, request) = open(request);
        self.0.write(envelope, |draft| draft.update_task(request)).await
    }

    async fn delete_task(&self, request: Request<DeleteTaskRequest>) -> Reply<()> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.delete_task(&request.name, &request.etag)).await
    }

    async fn activate_task(&self, request: Request<ActivateTaskRequest>) -> Reply<Task> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.set_task_active(&request.name, &request.etag, true)).await
    }

    async fn deactivate_task(&self, request: Request<DeactivateTaskRequest>) -> Reply<Task> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.set_task_active(&request.name, &request.etag, false)).await
    }

    async fn apply_tasks(&self, request: Request<ApplyTasksRequest>) -> Reply<ApplyTasksResponse> {
        let (envelope, checked) = off_thread(|| {
            let (envelope, request) = open(request);
            Ok((envelope, validate::apply(request)?))
        })
        .await?;
        self.0.write(envelope, |draft| draft.apply_tasks(checked)).await
    }

    async fn link_tasks(&self, request: Request<LinkTasksRequest>) -> Reply<Task> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.link_tasks(&request)).await
    }

    async fn unlink_tasks(&self, request: Request<UnlinkTasksRequest>) -> Reply<Task> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.unlink_tasks(&request)).await
    }

    async fn list_pools(&self, _: Request<ListPoolsRequest>) -> Reply<ListPoolsResponse> {
        Ok(Response::new(self.0.read().await?.list_pools()))
    }

    async fn delete_pool(&self, request: Request<DeletePoolRequest>) -> Reply<()> {
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.delete_pool(&request.name)).await
    }

    async fn change_tasks(&self, request: Request<ChangeTasksRequest>) -> Reply<ChangeTasksResponse> {
        if request.get_ref().action() == TaskAction::Delete {
            principal(request.extensions()).check(Right::OnTasks(Role::Admin))?;
        }
        let (envelope, request) = open(request);
        self.0.write(envelope, move |draft| draft.change_tasks(&request)).await
    }
}
