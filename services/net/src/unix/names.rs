//! The names of Unix sockets: paths, which are found by inode, and abstract names.

use alloc::collections::btree_map::Entry;
use alloc::format;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_raw_sys::net::AF_UNIX;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::{Address, Node};
use tessera_runtime::Errno;

use super::{Connected, Datagram};
use crate::shards::{self, Shards};

/// Automatic names are five hexadecimal digits.
const AUTOMATIC_NAMES: u32 = 1 << 20;

#[derive(Clone)]
pub enum Target {
    Connected(Arc<Connected>),
    Datagram(Arc<Datagram>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Path(Node),
    /// Each type of socket has names of its own.
    Abstract(u32, Arc<[u8]>),
}

impl shards::Key for Key {
    fn spread(&self) -> usize {
        match self {
            Self::Path(node) => node.inode as usize,
            Self::Abstract(_, name) => name.iter().map(|&byte| usize::from(byte)).sum(),
        }
    }
}

impl Key {
    fn new(kind: u32, address: &Address) -> Result<Self> {
        match address.unix_name()? {
            [] => Err(Errno::EINVAL),
            name @ [0, ..] => Ok(Self::Abstract(kind, name.into())),
            _ => Ok(Self::Path(address.node)),
        }
    }
}

/// What a socket is called. Its connections and messages keep that after it has gone.
#[derive(Clone, Default)]
pub struct Name(Option<Arc<(Key, Address)>>);

impl Name {
    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// As `recvmsg` gives it, if there is one.
    pub fn address(&self) -> Option<Address> {
        self.0.as_deref().map(|(_, address)| *address)
    }

    /// As `bind` takes it.
    pub fn as_bound(&self) -> Option<Address> {
        self.0.as_deref().map(|(key, shown)| match *key {
            Key::Path(node) => Address { node, len: shown.len - 1, ..*shown },
            Key::Abstract(..) => *shown,
        })
    }

    /// As `getsockname` gives it.
    pub fn shown(&self) -> Address {
        self.address().unwrap_or_else(|| unix_address(&[]))
    }
}

fn unix_address(name: &[u8]) -> Address {
    Address::of(&[&(AF_UNIX as u16).to_ne_bytes(), name])
}

#[derive(Default)]
pub struct Names {
    bound: Shards<Key, Target>,
    next_automatic: AtomicU32,
}

impl Names {
    /// Gives a socket of type `kind` the `name` in `address`, or one of its own if that has none.
    pub fn bind(&self, name: &mut Name, kind: u32, address: &Address, to: Target) -> Result<()> {
        if address.unix_name()?.is_empty() {
            return self.autobind(name, kind, to);
        }
        if name.is_set() {
            return Err(Errno::EINVAL);
        }
        let key = Key::new(kind, address)?;
        match self.bound.lock(&key).entry(key.clone()) {
            Entry::Vacant(place) => place.insert(to),
            Entry::Occupied(_) => return Err(Errno::EADDRINUSE),
        };
        // A path is shown with one NUL after it, however it was given.
        let shown = address.path().map_or(*address, |path| {
            let mut shown = unix_address(path);
            shown.len += 1;
            shown
        });
        name.0 = Some(Arc::new((key, shown)));
        Ok(())
    }

    /// Gives a socket an abstract name, unless it has a name.
    pub fn autobind(&self, name: &mut Name, kind: u32, to: Target) -> Result<()> {
        for _ in 0..AUTOMATIC_NAMES {
            if name.is_set() {
                return Ok(());
            }
            let number = self.next_automatic.fetch_add(1, Relaxed) % AUTOMATIC_NAMES;
            let address = unix_address(format!("\0{number:05x}").as_bytes());
            let _ = self.bind(name, kind, &address, to.clone());
        }
        Err(Errno::ENOSPC)
    }

    /// Frees a name for others. Only the socket that was bound to it may do so, and only once.
    pub fn release(&self, name: &Name) {
        if let Some((key, _)) = name.0.as_deref() {
            self.bound.lock(key).remove(key);
        }
    }

    /// The socket that one of type `kind` reaches at `address`. It may be of another type.
    pub fn find(&self, kind: u32, address: &Address) -> Result<Target> {
        let key = Key::new(kind, address)?;
        self.bound.lock(&key).get(&key).cloned().ok_or(Errno::ECONNREFUSED)
    }
}
