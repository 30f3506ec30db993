//! Outlasting a service's restart: served by init. The service leaves *keepsakes* for its next life,
//! and its clients wait for that and call again.

use tessera_runtime::abi::bundle::interface_id;
use tessera_runtime::rpc::Interface;
use tessera_runtime::{Errno, LeaseMut, Peer, Service, info, interface, log};

use crate::Result;

pub const MAX_KEEPSAKE: usize = 1024;

/// Each domain has its own, and each service in it a `shelf`.
#[interface("keepsakes")]
pub trait Keepsakes {
    /// Replaces what the key has, all at once; an empty value removes it. After an error it has nothing.
    fn put(&self, shelf: u32, key: u64, value: &[u8]) -> Result<()>;
    /// The first key from `from` on, and the length of its value; or `ENOENT`.
    fn next(&self, shelf: u32, from: u64, into: LeaseMut<'_>) -> Result<(u64, u32)>;
}

#[interface("recovery")]
pub trait Recovery {
    /// Waits until a domain is up. Returns how often it has started, and 1 if the calling thread caused
    /// its last fault. `EIO` if it will not restart, or keeps failing to.
    fn await_return(&self, domain: u32, interruptible: bool) -> Result<(u32, u32)>;
}

/// One service's keepsakes. Without a route to their keeper, nothing is kept.
pub struct Shelf {
    keeper: Peer<dyn Keepsakes>,
    number: u32,
}

impl Shelf {
    pub const fn of<S: Service>() -> Self {
        Self { keeper: Peer::new(), number: interface_id(S::NAME) }
    }

    /// What there is no room for is still usable, but is lost in a restart.
    pub fn put(&self, key: u64, value: &[u8]) {
        let _ = self.keeper.put(self.number, key, value);
    }

    pub fn remove(&self, key: u64) {
        self.put(key, &[]);
    }

    /// Offers `adopt` each keepsake, in the order of the keys, and removes those that it refuses. It must
    /// trust none of them: the life that wrote them went on to fail.
    pub fn restore(&self, mut adopt: impl FnMut(u64, &[u8]) -> Result<()>) {
        let (mut room, mut from) = ([0; MAX_KEEPSAKE], Some(0));
        while let Some(Ok((key, len))) =
            from.map(|from| self.keeper.next(self.number, from, LeaseMut::new(&mut room)))
        {
            match room.get(..len as usize).ok_or(Errno::E2BIG).and_then(|value| adopt(key, value)) {
                Ok(()) => {}
                // What it belonged to has gone.
                Err(Errno::ESTALE) => self.remove(key),
                Err(errno) => {
                    log!("keepsake {key:#x} is dropped: {errno:?}");
                    self.remove(key);
                }
            }
            from = key.checked_add(1);
        }
    }
}

/// What ends the wait for a restart, beside that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// The call then gives `EINTR`.
    Interrupted,
    Done,
}

/// Makes a call to the server of `I`, and makes it again whenever the server has ended under it and come
/// back. One that gives `EIO` by itself is made twice, and so is one that crashes the server.
#[inline(always)]
pub fn outlast<I: Interface + ?Sized, T>(
    until: Until,
    mut call: impl FnMut() -> Result<T>,
) -> Result<T> {
    match call() {
        Err(Errno::EIO) => call_again::<I, T>(until, call),
        outcome => outcome,
    }
}

/// The rest of [`outlast`], after a call that has given `EIO`.
#[cold]
#[inline(never)]
pub fn call_again<I: Interface + ?Sized, T>(
    until: Until,
    mut call: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (server, mut attempts) = (domain_of::<I>().ok_or(Errno::EIO)?, Attempts::default());
    loop {
        attempts.await_next(server, until)?;
        match call() {
            Err(Errno::EIO) => {}
            outcome => return outcome,
        }
    }
}

/// The domain that this one's first route for `I` leads to.
pub fn domain_of<I: Interface + ?Sized>() -> Option<u32> {
    let routes = &info().routes[..info().route_count as usize];
    routes.iter().find(|route| route.interface == I::ID).map(|route| route.domain)
}

#[derive(Default)]
struct Attempts {
    /// The server's life in which the last was made.
    life: Option<u32>,
    crashes: u32,
}

impl Attempts {
    #[inline(never)]
    fn await_next(&mut self, server: u32, until: Until) -> Result<()> {
        static INIT: Peer<dyn Recovery> = Peer::new();
        let (life, crashes) = (INIT.await_return(server, until == Until::Interrupted))
            .map_err(|errno| if errno == Errno::EINTR { errno } else { Errno::EIO })?;
        self.crashes += crashes;
        if self.life.replace(life) == Some(life) || self.crashes > 1 {
            return Err(Errno::EIO);
        }
        Ok(())
    }
}
