//! As much of each service as its included files name.

use tessera_interfaces::files::Files;
use tessera_runtime::Peer;

// The shim.

pub use tessera_interfaces::Result;
pub struct Shim;
pub static FILES: Peer<dyn Files> = Peer::new();

pub mod room {
    use crate::Result;

    pub fn buffer<T>(len: usize) -> Result<Vec<T>> {
        Ok(Vec::with_capacity(len))
    }

    pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
        items.reserve(more);
        Ok(())
    }
}

// mem.

pub const PAGE: u64 = 4096;

pub mod regions {
    use core::ops::Range;

    use tessera_runtime::Access;

    pub struct Region {
        pub start: u64,
        pub end: u64,
    }

    impl Region {
        pub fn granted(&self) -> Access {
            Access::READ | Access::WRITE
        }

        pub fn is_writable_anonymous(&self) -> bool {
            true
        }
    }

    /// A space with one region.
    pub struct Regions(pub Region);

    impl Regions {
        pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Region> {
            Some(&self.0).filter(|it| it.start < range.end && range.start < it.end).into_iter()
        }
    }
}

// proc.

pub mod table {
    pub struct Table;

    impl Table {
        pub fn threads_of(&self, _: &crate::task::Process) -> impl Iterator<Item = Thread> {
            core::iter::empty()
        }
    }

    pub struct Thread {
        pub id: tessera_runtime::ThreadId,
    }
}

pub mod task {
    pub struct Process {
        pub past_usage: tessera_interfaces::processes::Usage,
    }
}

// net.

#[derive(Default)]
pub struct Net {
    pub ip: Ip,
}

#[derive(Default)]
pub struct Ip {
    pub timers: crate::timers::Timers,
}

impl Ip {
    pub fn flush(&self) {}
}

// The native drivers.

pub mod disk {
    pub mod pages {
        pub const PAGE: usize = 4096;
        pub const MOST_PAGES: usize = 1;
    }

    pub mod pipeline {
        pub enum Action {
            Read,
            Write,
            Flush,
        }

        pub struct Request {
            pub page: usize,
            pub len: u32,
        }
    }
}
