//! The real grpcurl, which knows the API only by reflection unless it is given `.proto` files.

use std::process::Command;

use serde_json::Value;

use crate::{Outcome, run};

#[derive(Clone)]
pub struct Grpcurl {
    address: String,
    token: Option<String>,
    flags: Vec<String>,
}

impl Grpcurl {
    pub fn new(address: &str) -> Self {
        Self { address: address.to_owned(), token: None, flags: Vec::new() }
    }

    pub fn token(self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned), ..self }
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    /// Runs it with what follows the address, such as `describe quoron.v1.Task`.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        let mut command = Command::new("grpcurl");
        command.arg("-plaintext").args(&self.flags);
        if let Some(token) = &self.token {
            command.args(["-H", &format!("authorization: Bearer {token}")]);
        }
        run(command.arg(&self.address).args(arguments))
    }

    /// Calls a method such as `quoron.v1.TaskService.GetTask`.
    #[track_caller]
    pub fn call(&self, method: &str, request: &Value) -> Outcome {
        self.clone().flags(&["-d", &request.to_string()]).run(&[method])
    }

    /// The full names of all methods of the services whose names start with `prefix`.
    #[track_caller]
    pub fn methods(&self, prefix: &str) -> Vec<String> {
        let mut methods = Vec::new();
        for service in self.run(&["list"]).success().lines().filter(|service| service.starts_with(prefix)) {
            methods.extend(self.run(&["list", service]).success().lines().map(str::to_owned));
        }
        methods
    }
}
