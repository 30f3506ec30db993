//! Character devices: the few that fs serves itself, and the routes to the rest.

use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::device::{Device, Node};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_interfaces::recovery::Until;
use tessera_runtime::sync::{Mutex, Once};
use tessera_runtime::{Errno, Faults, Lease, LeaseMut, Peer, random};

use crate::copy::{clear, partial};
use crate::file::Backing;
use crate::mount::Volume;
use crate::terminal::{Opening, is_served_by, outlast};

pub const MEMORY_MAJOR: u32 = 1;
/// Of one server, which might otherwise list them for ever. It is twice as many as tty has.
const MAX_NODES: usize = 8192;

#[derive(Clone, Copy)]
pub enum Builtin {
    Null,
    Zero,
    Full,
    Random,
}

/// Names and minor numbers.
pub const BUILTINS: [(&str, u32, Builtin); 5] = [
    ("null", 3, Builtin::Null),
    ("zero", 5, Builtin::Zero),
    ("full", 7, Builtin::Full),
    ("random", 8, Builtin::Random),
    ("urandom", 9, Builtin::Random),
];

impl Builtin {
    #[inline]
    pub fn read(self, mut into: LeaseMut<'_>) -> Result<usize> {
        match self {
            _ if into.is_empty() => Ok(0),
            Self::Null => Ok(0),
            Self::Zero | Self::Full => partial(clear(&mut into, Faults::Take), Errno::EFAULT),
            Self::Random => read_random(into),
        }
    }

    /// What is written to `random` is not mixed in.
    #[inline]
    pub fn write(self, from: Lease<'_>) -> Result<usize> {
        if matches!(self, Self::Full) { Err(Errno::ENOSPC) } else { Ok(from.len()) }
    }
}

#[inline(never)]
fn read_random(mut into: LeaseMut<'_>) -> Result<usize> {
    let (mut room, mut done) = ([0; 512], 0);
    while done < into.len() {
        let bytes = &mut room[..(into.len() - done).min(512)];
        random::fill(bytes);
        let copied = into.slice(done, usize::MAX).write(bytes, Faults::Take);
        done += copied;
        if copied < bytes.len() {
            break;
        }
    }
    partial(done, Errno::EFAULT)
}

/// Terminals' nodes must not go away while tty restarts.
fn ask<T>(server: &dyn Device, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    if is_served_by(server) { outlast(Until::Done, call) } else { call() }
}

#[derive(Default)]
pub struct Devices {
    pub servers: Once<Vec<&'static dyn Device>>,
    /// The devices that devmgr has registered, and their containers.
    routes: Mutex<Vec<(DeviceNumber, &'static dyn Device)>>,
    /// Every mount of devtmpfs shows this one volume.
    pub volume: Once<Arc<Volume>>,
}

impl Devices {
    fn servers(&self) -> &[&'static dyn Device] {
        self.servers.get_or_init(|| Peer::<dyn Device>::all().into_iter().map(|(_, s)| s).collect())
    }

    /// Sends every open of `number` straight to `server`.
    pub fn route(&self, number: DeviceNumber, server: &'static dyn Device) -> Result<()> {
        let mut routes = self.routes.lock();
        if routes.iter().any(|(taken, _)| *taken == number) {
            return Err(Errno::EEXIST);
        }
        routes.push((number, server));
        Ok(())
    }

    pub fn open(&self, number: DeviceNumber, flags: OpenFlags) -> Result<Backing> {
        if number.major == MEMORY_MAJOR
            && let Some((.., device)) = BUILTINS.iter().find(|(_, minor, _)| *minor == number.minor)
        {
            return Ok(Backing::Builtin(*device));
        }
        let route = self.routes.lock().iter().find(|(routed, _)| *routed == number).copied();
        if let Some((_, server)) = route {
            let handle = server.open(number, flags)?;
            return Ok(match server.has_offsets(handle) {
                Ok(true) => Backing::Addressed(server, handle),
                _ => Backing::Device(server, handle),
            });
        }
        let opening = Opening::new(number, flags);
        let is_tty_away = match opening.attempt() {
            Err(errno @ (Errno::ENXIO | Errno::EIO)) => errno == Errno::EIO,
            opened => return opened.map(Backing::Terminal),
        };
        let mut failure = Errno::ENXIO;
        for &server in self.servers().iter().filter(|it| !is_tty_away || !is_served_by(**it)) {
            match server.open(number, flags) {
                Err(Errno::ENXIO) => {}
                // A server that is down must not hide the others' devices.
                Err(Errno::EIO) => failure = Errno::EIO,
                opened => return opened.map(|handle| Backing::Device(server, handle)),
            }
        }
        if !is_tty_away {
            return Err(failure);
        }
        let opened = outlast(Until::Done, || opening.attempt()).map(Backing::Terminal);
        opened.map_err(|errno| if errno == Errno::ENXIO { failure } else { errno })
    }

    /// As [`Device::origin`].
    pub fn origin(&self, number: DeviceNumber) -> Option<(u32, u32)> {
        self.servers().iter().find_map(|server| ask(*server, || server.origin(number)).ok())
    }

    /// The nodes of every server that is running.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        let (mut nodes, mut batch) = (Vec::new(), [Node::default(); 8]);
        for server in self.servers() {
            let first = nodes.len();
            while let Ok(count) =
                ask(*server, || server.nodes((nodes.len() - first) as u32, &mut batch))
            {
                nodes.try_reserve(batch.len()).map_err(|_| Errno::ENOMEM)?;
                nodes.extend(batch.iter().take(count));
                if count < batch.len() || nodes.len() - first >= MAX_NODES {
                    break;
                }
            }
        }
        Ok(nodes)
    }
}
