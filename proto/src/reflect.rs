//! The public API's messages as data, for JSON, task files and field masks.

use std::sync::LazyLock;

use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor};

/// The encoded `FileDescriptorSet` of `quoron.v1`, with its comments.
pub const API_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"));

/// Without the comments, which would cost every process megabytes and milliseconds.
static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| pool(include_bytes!(concat!(env!("OUT_DIR"), "/api-bare.bin"))));
static COMMENTED: LazyLock<DescriptorPool> = LazyLock::new(|| pool(API_DESCRIPTORS));

fn pool(encoded: &[u8]) -> DescriptorPool {
    DescriptorPool::decode(encoded).expect("the build wrote valid descriptors")
}

/// The comment above a field in its `.proto` file.
pub fn comment(field: &FieldDescriptor) -> Option<String> {
    let file = COMMENTED.get_file_by_name(field.parent_file().name())?;
    let places = &file.file_descriptor_proto().source_code_info.as_ref()?.location;
    places.iter().find(|place| place.path == field.path())?.leading_comments.clone()
}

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
