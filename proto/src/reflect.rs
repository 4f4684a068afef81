//! The public API's messages as data, for JSON, task files and field masks.

use std::sync::LazyLock;

use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

/// The encoded `FileDescriptorSet` of `quoron.v1`, with its comments.
pub const API_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"));

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(API_DESCRIPTORS).expect("the build wrote valid descriptors"));

/// The descriptor of a message of `quoron.v1`.
pub fn descriptor<M: Name>() -> MessageDescriptor {
    POOL.get_message_by_name(&M::full_name()).expect("the message is part of the public API")
}

/// A message of `quoron.v1` in a form that can be walked by field, and serialised as canonical JSON.
pub fn dynamic<M: Name>(message: &M) -> DynamicMessage {
    let mut dynamic = DynamicMessage::new(descriptor::<M>());
    dynamic.transcode_from(message).expect("a message matches its own descriptor");
    dynamic
}
