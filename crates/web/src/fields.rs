//! The fields of a query or a form, and links that carry some.

use axum::body::{Body, to_bytes};
use tonic::Status;

pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub async fn read(body: Body, limit: usize) -> Result<Self, Status> {
        let too_large =
            |_| Status::invalid_argument(format!("the form was cut off, or is past the limit of {limit} bytes"));
        Ok(Self::parse(&to_bytes(body, limit).await.map_err(too_large)?))
    }

    /// Empty if the field is absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn word(&self, name: &str) -> String {
        self.get(name).trim().to_owned()
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }
}

/// A page of the console, with those of the fields that are not empty.
pub fn link(page: &str, fields: &[(&str, &str)]) -> String {
    let given = fields.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    format!("/console/{page}{}{query}", if query.is_empty() { "" } else { "?" })
}

pub fn task_link(name: &str) -> String {
    link("task", &[("name", name)])
}

pub fn run_link(task: &str, number: u64) -> String {
    link("task", &[("name", task), ("run", &number.to_string())])
}
