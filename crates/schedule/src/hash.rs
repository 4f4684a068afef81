use std::hash::Hasher;

/// A number that depends only on a task's name and on what the number is for.
///
/// Changing this function, or a `purpose`, moves the fires of every task that uses `H` or jitter.
pub(crate) fn stable_hash(name: &str, purpose: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(purpose.as_bytes());
    hasher.write(&[0]);
    hasher.write(name.as_bytes());
    // FNV's low bits follow the input's, which would tie a task's hour to its minute. The
    // SplitMix64 finalizer spreads them.
    let mut hash = hasher.finish();
    hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}
