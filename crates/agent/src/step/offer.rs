//! What this agent lets steps do and know. The leader checks the same, but is not trusted with it.

use std::collections::BTreeMap;

use quoron_proto::v1::{HttpRequest, Step};

use crate::Config;

/// Values by their names as the step writes them.
pub type StepSecrets<'a> = Vec<(&'a str, &'a str)>;

/// The one thing that a step does, even if it names several.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Shell,
    Exec,
    Sql,
    Http(&'a HttpRequest),
    Handler,
}

impl<'a> Kind<'a> {
    pub fn of(step: &'a Step) -> Option<Self> {
        let given = [(&step.sql, Self::Sql), (&step.shell, Self::Shell)].into_iter();
        let script = given.filter(|(script, _)| !script.is_empty()).map(|(_, kind)| kind).next();
        let process = script.or((!step.exec.is_empty()).then_some(Self::Exec));
        process
            .or(step.http.as_ref().map(|http| Self::Http(http)))
            .or((!step.handler.is_empty()).then_some(Self::Handler))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Shell => "shell",
            Self::Exec => "exec",
            Self::Sql => "sql",
            Self::Http(_) => "http",
            Self::Handler => "handler",
        }
    }
}

pub struct Offer {
    step_kinds: Vec<String>,
    /// By name in lower case.
    secrets: BTreeMap<String, String>,
}

impl Offer {
    pub fn new(config: &Config) -> Self {
        let secrets = config.secrets.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect();
        Self { step_kinds: config.step_kinds.clone(), secrets }
    }

    /// Refuses a step that this agent could not execute, or could not clean up after.
    pub fn admit<'a>(&'a self, step: &'a Step) -> Result<(Kind<'a>, StepSecrets<'a>), String> {
        let kind = Kind::of(step).ok_or("this agent does not know the step's kind; it may need an upgrade")?;
        let allows = |kind: Kind| self.step_kinds.is_empty() || self.step_kinds.iter().any(|name| name == kind.name());
        let refusal = |what| format!("this agent executes only {} steps, and {what}", self.step_kinds.join(", "));
        if !allows(kind) {
            return Err(refusal(format!("this one is {}", kind.name())));
        }
        if !step.on_stop.is_empty() && !allows(Kind::Shell) {
            return Err(refusal("`on_stop` counts as shell".to_owned()));
        }
        let secrets = step.secrets.iter().map(|name| match self.secrets.get(&name.to_ascii_lowercase()) {
            Some(value) => Ok((name.as_str(), value.as_str())),
            None => Err(format!("this agent has no secret named {name:?}")),
        });
        Ok((kind, secrets.collect::<Result<_, _>>()?))
    }
}
