//! Both ends of the tests of channels and user threads. A command is `CHECK SERVER`, and says on the console
//! what is wrong.
#![no_std]
#![no_main]

extern crate alloc;

/// Ends a check unless the two are equal.
macro_rules! expect {
    ($actual:expr, $expected:expr) => {
        match (&$actual, &$expected) {
            (actual, expected) if actual == expected => {}
            (actual, expected) => {
                let text = stringify!($actual);
                tessera_runtime::log!("line {}: {text} is {actual:?}, not {expected:?}", line!());
                return Err(tessera_runtime::Errno::EPROTO);
            }
        }
    };
}

mod calls;
mod ends;
mod server;
mod threads;

use core::hint::black_box;

use tessera_interfaces::Result;
use tessera_interfaces::device::Device;
use tessera_runtime::abi::call::{ChannelId, Header, Op, SERVICE_PRIORITY};
use tessera_runtime::abi::layout::AREA_SIZE;
use tessera_runtime::abi::lease::{Descriptor, Origin};
use tessera_runtime::{Errno, Peer, Service, Wait, info, native, thread, time};
use tessera_test_services::control::{Commands, Controlled, Words};
use tessera_test_services::workshop::Workshop;

type Server = &'static dyn Workshop;

const MILLISECOND: u64 = 1_000_000;

struct Courier;

impl Service for Courier {
    const NAME: &'static str = "courier";

    fn new() -> Self {
        Self
    }
}

impl Commands for Courier {
    fn node(&self) -> (&'static str, u32) {
        if info().gate == 0 { ("courier-ic2", 42) } else { ("courier-ic1", 41) }
    }

    fn run(&self, words: &mut Words) -> Result<u64> {
        let (check, name) = words.next().zip(words.next()).ok_or(Errno::EINVAL)?;
        let route =
            info().routes.iter().find(|it| it.server.as_str() == name).ok_or(Errno::ENOENT)?;
        let server = Peer::<dyn Workshop>::in_domain(route.domain).ok_or(Errno::ENOENT)?;
        let channel = route.channel.wrapping_sub(1);
        match check {
            "words" => calls::words(server),
            "leases" => calls::leases(server),
            "crowd" => calls::crowd(server),
            "gather" => calls::gather(server),
            "busy" => calls::busy(server),
            "close" => ends::closes(server, channel),
            "server-dies" => ends::server_dies(server, channel),
            "client-dies" => ends::client_dies(server),
            "is-clear" => ends::is_clear(server),
            "server-scribbles" => ends::scribbles(server, channel, true),
            "client-scribbles" => ends::scribbles(server, channel, false),
            "threads" => threads::share_locks_and_sleep(),
            "overflow" => threads::overflow(),
            "shift" => threads::shift(server, words),
            "peek" => threads::peek(server),
            _ => Err(Errno::EINVAL),
        }
        .map(|()| 0)
    }
}

fn sleep(nanos: u64) {
    let _ = thread::sleep_until(Wait::Uninterruptible, time::now().after(nanos));
}

/// Whether `condition` comes to hold. Only a failure takes long.
fn soon(mut condition: impl FnMut() -> bool) -> bool {
    (0..20_000).any(|_| {
        condition() || {
            sleep(MILLISECOND);
            false
        }
    })
}

/// Under `--icount` the cores share one clock, so this stands for work that they do side by side.
fn work(nanos: u64) {
    let end = time::now().after(nanos);
    while time::now() < end {
        (0..200).for_each(|n| _ = black_box(n));
        thread::relax();
    }
}

/// Has the core copy a word to this domain's end of a channel, which fails if that is not mapped.
fn write_to_channel(channel: u32, offset: u64, word: u64, len: u64) -> bool {
    let area = core::ptr::from_ref(info()) as u64 & !(AREA_SIZE - 1);
    let address = area + ChannelId::new(channel as usize, 0).offset() + offset;
    let to = Descriptor::new(Origin::Own, address, len, true);
    let from = Descriptor::new(Origin::Own, &raw const word as u64, len, false);
    let header = Header::new(Op::Copy.slot(), Op::Copy as u8, 0);
    // SAFETY: it writes only to a channel, whose ends must bear that.
    unsafe { native::raw(header, [to.start, to.meta, from.start, from.meta, 0, 0, 0, 0]) }.value
        == len
}

/// It writes to a byte that nothing uses.
fn has_channel(channel: u32) -> bool {
    write_to_channel(channel, 16 * 1024 - 1, 0, 1)
}

/// On a new thread: writes at random to the entries, the bell and the ring.
fn scribble(channel: u32, mut state: u64, nanos: u64) -> Result<()> {
    let end = time::now().after(nanos);
    let body = move || {
        while time::now() < end {
            for _ in 0..200 {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let values = [0, 1, u64::MAX, u64::MAX >> 1, state, state >> 40, state >> 58];
                let offset =
                    (state >> 33) % (size_of::<tessera_runtime::channel::Region>() as u64 / 8);
                write_to_channel(channel, offset * 8, values[(state >> 20) as usize % 7], 8);
            }
            sleep(MILLISECOND / 4);
        }
    };
    thread::spawn(SERVICE_PRIORITY, body).map(drop)
}

tessera_runtime::image! {
    WORKSHOP: server::Bench => [Workshop];
    NODE: Controlled<Courier> => [Device];
}
