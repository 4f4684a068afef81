//! What the agent and a keeper say to each other. Both are the same build, so nothing here needs to stay compatible.

use bytes::{BufMut, Bytes, BytesMut};
use prost::{Enumeration, Message, Oneof};
use tokio_util::codec::LengthDelimitedCodec;

#[derive(Message)]
pub struct ToKeeper {
    #[prost(oneof = "Order", tags = "1, 2, 3")]
    pub order: Option<Order>,
}

#[derive(Oneof)]
pub enum Order {
    #[prost(message, tag = "1")]
    Launch(Box<Launch>),
    /// Replaces `Launch::deadline`.
    #[prost(uint64, tag = "2")]
    Deadline(u64),
    /// TERM now, and KILL after this time.
    #[prost(message, tag = "3")]
    Stop(prost_types::Duration),
}

#[derive(Message)]
pub struct Launch {
    /// The program comes first.
    #[prost(string, repeated, tag = "1")]
    pub arguments: Vec<String>,
    #[prost(bytes = "bytes", tag = "2")]
    pub search_path: Bytes,
    /// Of two variables with one name, the later counts.
    #[prost(message, repeated, tag = "3")]
    pub environment: Vec<Variable>,
    #[prost(string, tag = "4")]
    pub workdir: String,
    #[prost(message, optional, tag = "5")]
    pub account: Option<Account>,
    /// The `Moment` at which the step is killed.
    #[prost(uint64, tag = "6")]
    pub deadline: u64,
}

#[derive(Clone, Message)]
pub struct Variable {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Message)]
pub struct Account {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub user: u32,
    #[prost(uint32, tag = "3")]
    pub group: u32,
    #[prost(uint32, repeated, tag = "4")]
    pub groups: Vec<u32>,
}

#[derive(Message)]
pub struct FromKeeper {
    #[prost(oneof = "News", tags = "1, 2, 3")]
    pub news: Option<News>,
}

#[derive(Oneof)]
pub enum News {
    #[prost(message, tag = "1")]
    Ready(Ready),
    #[prost(bytes = "bytes", tag = "2")]
    Output(Bytes),
    /// All of the step's processes are gone. In place of `Ready`: no keeper could be forked.
    #[prost(message, tag = "3")]
    Ended(Ended),
}

#[derive(Message)]
pub struct Ready {
    #[prost(int32, tag = "1")]
    pub process: i32,
    #[prost(string, optional, tag = "2")]
    pub cgroup: Option<String>,
    #[prost(uint64, tag = "3")]
    pub birth: u64,
}

#[derive(Message)]
pub struct Ended {
    #[prost(enumeration = "Cause", tag = "1")]
    pub cause: i32,
    /// Of the first process. Unset if it never started.
    #[prost(int32, optional, tag = "2")]
    pub wait_status: Option<i32>,
    #[prost(string, tag = "3")]
    pub launch_error: String,
    #[prost(message, optional, tag = "5")]
    pub end_time: Option<prost_types::Timestamp>,
    #[prost(uint64, tag = "6")]
    pub cpu_microseconds: u64,
    /// Of the largest process.
    #[prost(uint64, tag = "7")]
    pub peak_memory_bytes: u64,
    /// The keeper takes no further step.
    #[prost(bool, tag = "8")]
    pub keeper_retires: bool,
}

/// What ended a step's first process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Cause {
    Itself = 0,
    Stop = 1,
    Deadline = 2,
    /// The watchdog or the agent has gone.
    Abandoned = 3,
}

/// Reads what `append_frame` writes.
pub fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(u32::MAX as usize).new_codec()
}

pub fn append_frame(message: &impl Message, buffer: &mut BytesMut) {
    buffer.put_u32(message.encoded_len() as u32);
    message.encode(buffer).expect("the buffer grows");
}
