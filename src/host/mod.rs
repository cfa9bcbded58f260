//! The host's threads and memory, which serve the CPU device and the copies to other devices alike.

pub(crate) mod memory;
pub(crate) mod threads;
