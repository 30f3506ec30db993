//! When a datagram arrived, for `SO_TIMESTAMP` and `SO_TIMESTAMPNS`.

use linux_raw_sys::net::{SO_TIMESTAMP_OLD, SO_TIMESTAMPNS_OLD, SOL_SOCKET};
use tessera_interfaces::sockets::control::Writer;
use tessera_runtime::time;
use zerocopy::IntoBytes;

use crate::base::Base;
use crate::options::Opt;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Nanoseconds since 1970, or 0 if the receiver did not ask at the time.
#[derive(Clone, Copy)]
pub struct Timestamp(u64);

/// The control message that a socket asks for, and the nanoseconds in its unit.
#[inline]
fn wanted(base: &Base) -> Option<(u32, u64)> {
    let micros = base.options.has(Opt::Timestamp).then_some((SO_TIMESTAMP_OLD, 1000));
    micros.or(base.options.has(Opt::TimestampNanos).then_some((SO_TIMESTAMPNS_OLD, 1)))
}

impl Timestamp {
    #[inline]
    pub fn for_socket(receiver: &Base) -> Self {
        Self(wanted(receiver).map_or(0, |_| time::wall_clock()))
    }

    pub fn report(self, receiver: &Base, control: &mut Writer<'_>) {
        if let Some((kind, unit)) = wanted(receiver) {
            let nanos = if self.0 == 0 { time::wall_clock() } else { self.0 };
            let time = [nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND / unit];
            control.put(SOL_SOCKET, kind, time.as_bytes());
        }
    }
}
