//! The tools that xtask provides for itself: from PATH where one suits, otherwise in the cache.

pub mod cc;
pub mod e2fs;
pub mod qemu;
pub mod rust;
