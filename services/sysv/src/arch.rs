//! The one difference between architectures' structures.

/// How many unused words follow each time in `struct semid64_ds`.
pub const TIME_PADDING: usize = if cfg!(target_arch = "x86_64") { 1 } else { 0 };
