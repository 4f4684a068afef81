//! Statements and `{{name}}` placeholders in the text of a step.
//!
//! Nothing here does I/O, and everything takes time linear in the text. The engine validates with [`check_sql`];
//! the agent, which knows the database, splits with [`parse_sql`].

mod error;
mod http;
mod placeholder;
mod sql;
mod value;

pub use error::Error;
pub use http::{HttpCall, HttpError, check_http, encodings, render_http};
pub use placeholder::{Placeholder, placeholders};
pub use sql::{
    Counterpart, Dialect, Effect, Parameter, Place, Statement, check_once, check_once_in, check_sql, parse_sql,
};
pub use value::{BUILT_IN, Value};
