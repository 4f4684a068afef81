//! Arguments that name tasks and runs.

use std::str::FromStr;

use clap::Args;

/// The API reads an empty name or selector as "all", which an unset shell variable must never ask for.
pub fn not_blank(text: &str) -> Result<String, &'static str> {
    let blank = text.chars().all(|character| character.is_whitespace() || character == ',');
    if blank { Err("must not be empty") } else { Ok(text.to_owned()) }
}

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

#[derive(Args)]
pub struct Targets {
    /// Tasks by name
    #[arg(value_name = "TASK", value_parser = not_blank)]
    pub names: Vec<String>,
    /// Tasks by their labels, as in team=data,tier!=test
    #[arg(short = 'l', long, value_parser = not_blank)]
    pub selector: Option<String>,
}

/// For commands that need names or a selector.
pub fn required() -> clap::ArgGroup {
    clap::ArgGroup::new("some_tasks").args(["names", "selector"]).required(true).multiple(true)
}

/// `TASK` or `TASK.RUN`. A task's name has no dot.
#[derive(Clone)]
pub struct RunName {
    pub task: String,
    pub number: Option<u64>,
}

impl FromStr for RunName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((task, number)) = text.split_once('.') else {
            return Ok(Self { task: not_blank(text)?, number: None });
        };
        let number = number.parse().ok().filter(|&number| number > 0);
        Ok(Self { task: not_blank(task)?, number: Some(number.ok_or("expected TASK or TASK.RUN, as in backup.12")?) })
    }
}
