//! Calls through shared memory, where the system file gives a route a channel. `docs/channels.md`
//! describes them.
//!
//! Neither end trusts anything in that memory: it reads each word once, and checks it.

mod balance;
mod client;
mod leases;
mod log;
mod region;
mod reply;
mod server;

pub(crate) use self::balance::Lender;
pub use self::client::Client;
pub(crate) use self::log::note_written;
#[doc(hidden)]
pub use self::region::Region;
pub(crate) use self::reply::Pending;
#[doc(hidden)]
pub use self::server::accept;
pub(crate) use self::server::visit;

/// The method that every interface has, by which a vTask goes to work for a channel's server.
pub(crate) const VISIT: u8 = 253;
/// How long either end polls before it sleeps, in nanoseconds. With one core it does not.
const POLL_TIME: u64 = 50_000;

/// Polls until `is_ready` says so, or for [`POLL_TIME`]. Returns whether it did.
#[inline(always)]
fn poll(mut is_ready: impl FnMut() -> bool) -> bool {
    const POLLS_PER_LOOK: usize = 8;
    let end = crate::time::now().after(if crate::info().cpus > 1 { POLL_TIME } else { 0 });
    while crate::time::now() < end {
        for _ in 0..POLLS_PER_LOOK {
            crate::arch::relax();
            if is_ready() {
                return true;
            }
        }
    }
    false
}
