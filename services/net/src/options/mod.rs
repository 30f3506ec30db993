//! A socket's options. Data paths read them without a lock.

mod access;
mod table;

use core::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use linux_raw_sys::net::SOCK_SNDBUF_LOCK;
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use zerocopy::native_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::access::{Value, decode, get, integer, set};
pub use self::table::Opt;
use self::table::ROWS;
use crate::base::Class;
use crate::tcp::Algorithm;

/// What Linux gives a TCP socket: to send, to receive, and to send once connected over loopback.
const TCP_BUFFERS: [i32; 3] = [16_384, 131_072, 2_626_560];

pub struct Options {
    integers: [AtomicI32; ROWS.len()],
    /// In nanoseconds; 0 is for ever.
    pub send_timeout: AtomicU64,
    pub receive_timeout: AtomicU64,
    /// `struct linger`.
    linger: [AtomicI32; 2],
}

impl Options {
    pub fn new(class: Class) -> Self {
        let options = Self {
            integers: core::array::from_fn(|index| ROWS[index].default.into()),
            send_timeout: 0.into(),
            receive_timeout: 0.into(),
            linger: Default::default(),
        };
        if class.is_tcp() {
            options.store(Opt::SendBuffer, TCP_BUFFERS[0]);
            options.store(Opt::ReceiveBuffer, TCP_BUFFERS[1]);
        }
        options
    }

    #[inline]
    pub fn get(&self, option: Opt) -> i32 {
        self.integers[option as usize].load(Relaxed)
    }

    #[inline]
    pub fn has(&self, option: Opt) -> bool {
        self.get(option) != 0
    }

    #[inline]
    pub fn size(&self, option: Opt) -> usize {
        self.get(option) as usize
    }

    pub fn store(&self, option: Opt, value: i32) {
        self.integers[option as usize].store(value, Relaxed);
    }

    /// How many seconds `close` waits for unsent data, if that is set.
    pub fn linger(&self) -> Option<u32> {
        (self.linger[0].load(Relaxed) != 0).then(|| self.linger[1].load(Relaxed) as u32)
    }

    /// Enlarges a TCP socket's send buffer as it connects, unless its size was chosen.
    pub fn tune_for_connection(&self) {
        if self.get(Opt::BufferLocks) & SOCK_SNDBUF_LOCK as i32 == 0 {
            self.store(Opt::SendBuffer, TCP_BUFFERS[2]);
        }
    }
}

/// Every option's value. An odd count of integers leaves its keepsake with no padding.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct Snapshot {
    integers: [i32; ROWS.len() | 1],
    linger: [i32; 2],
    timeouts: [U64; 2],
}

impl Options {
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            integers: core::array::from_fn(|n| {
                self.integers.get(n).map_or(0, |it| it.load(Relaxed))
            }),
            linger: self.linger.each_ref().map(|value| value.load(Relaxed)),
            timeouts: [&self.send_timeout, &self.receive_timeout].map(|it| it.load(Relaxed).into()),
        }
    }

    pub fn resume(&self, Snapshot { integers, linger, timeouts }: &Snapshot) -> Result<()> {
        let fields = self.integers.iter().zip(integers).chain(self.linger.iter().zip(linger));
        fields.for_each(|(field, &value)| field.store(value, Relaxed));
        self.send_timeout.store(timeouts[0].get(), Relaxed);
        self.receive_timeout.store(timeouts[1].get(), Relaxed);
        // It is used as an index.
        Algorithm::ALL.get(self.size(Opt::Congestion)).map(drop).ok_or(Errno::EINVAL)
    }
}

impl Clone for Options {
    fn clone(&self) -> Self {
        Self {
            integers: self.integers.each_ref().map(|value| value.load(Relaxed).into()),
            send_timeout: self.send_timeout.load(Relaxed).into(),
            receive_timeout: self.receive_timeout.load(Relaxed).into(),
            linger: self.linger.each_ref().map(|value| value.load(Relaxed).into()),
        }
    }
}
