//! A node under `/dev` through which a program gives a service commands. A `write` is one. So
//! is an `ioctl` that lends its text both ways, and it gets the answer back over the start of that.

use tessera_interfaces::Result;
use tessera_interfaces::device::{Device, DeviceHandle, Node};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_runtime::abi::bundle::Name;
use tessera_runtime::{Errno, Lease, LeaseMut, Service};

/// Linux keeps this major number for local use.
const MAJOR: u32 = 240;
pub const MAX_COMMAND: usize = 128;

pub type Words<'a> = core::str::SplitAsciiWhitespace<'a>;

pub trait Commands: Service {
    /// The node's name and minor number.
    fn node(&self) -> (&'static str, u32);
    fn run(&self, words: &mut Words) -> Result<u64>;

    /// What it says of a read or a write that came to `outcome`.
    fn report(&self, outcome: Result<usize>) -> Result<usize> {
        outcome
    }

    /// The node is being polled, through `list`.
    fn watch(&self, _list: ListId) -> Result<PollEvents> {
        Err(Errno::EPERM)
    }
}

/// The service `S`, with a node.
pub struct Controlled<S>(pub S);

impl<S: Commands> Controlled<S> {
    fn number(&self) -> DeviceNumber {
        DeviceNumber { major: MAJOR, minor: self.0.node().1 }
    }

    fn run(&self, from: Lease<'_>) -> Result<u64> {
        let mut room = [0; MAX_COMMAND];
        from.read_exact(room.get_mut(..from.len()).ok_or(Errno::E2BIG)?)?;
        self.0.run(&mut words(&room)?)
    }
}

impl<S: Commands> Service for Controlled<S> {
    const NAME: &'static str = S::NAME;

    fn new() -> Self {
        Self(S::new())
    }
}

impl<S: Commands> Device for Controlled<S> {
    fn nodes(&self, skip: u32, into: &mut [Node]) -> Result<usize> {
        let Some(first) = into.first_mut().filter(|_| skip == 0) else { return Ok(0) };
        let name = Name::new(self.0.node().0).ok_or(Errno::ENAMETOOLONG)?.0;
        *first = Node { name, number: self.number(), mode: 0o600, gid: 0 };
        Ok(1)
    }

    fn open(&self, number: DeviceNumber, _: OpenFlags) -> Result<DeviceHandle> {
        if number == self.number() { Ok(DeviceHandle(0)) } else { Err(Errno::ENXIO) }
    }

    fn close(&self, _: DeviceHandle) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: DeviceHandle, _: LeaseMut<'_>, _: bool) -> Result<usize> {
        self.0.report(Err(Errno::EINVAL))
    }

    fn write(&self, _: DeviceHandle, from: Lease<'_>, _: bool) -> Result<usize> {
        self.0.report(self.run(from).map(|_| from.len()))
    }

    fn watch(&self, _: DeviceHandle, list: ListId, on: bool) -> Result<PollEvents> {
        if on { self.0.watch(list) } else { Ok(PollEvents::empty()) }
    }

    fn ioctl(
        &self,
        _: DeviceHandle,
        _: u32,
        _: u64,
        from: Lease<'_>,
        mut into: LeaseMut<'_>,
    ) -> Result<u64> {
        into.write_all(&self.run(from)?.to_ne_bytes()).map(|()| 0)
    }
}

/// The words of a command, which ends at the first NUL.
pub fn words(command: &[u8]) -> Result<Words<'_>> {
    let text = command.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(str::from_utf8(text).map_err(|_| Errno::EINVAL)?.split_ascii_whitespace())
}

/// The next word of a command, as a decimal number.
pub fn number<T: core::str::FromStr>(words: &mut Words) -> Result<T> {
    words.next().and_then(|word| word.parse().ok()).ok_or(Errno::EINVAL)
}
