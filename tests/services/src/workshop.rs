//! The interface that the tests of channels call.

use tessera_interfaces::Result;
use tessera_runtime::{Lease, LeaseMut, ThreadId, interface};

/// Methods that could do harm take this first, so that a scribble does not call them by chance.
pub const KEY: u64 = 0x5eed_cafe_f00d_4b1d;
/// What the server keeps to itself.
pub const SECRET: u64 = 0x5ec2_e75e_c2e7;

#[interface("workshop")]
pub trait Workshop {
    fn subtract(&self, from: u64, amount: u64) -> Result<u64>;
    /// The words as the digits of a decimal number, and the last of them.
    fn digits(&self, a: u8, b: u8, c: u8, d: u8, e: u8, f: u8, g: u8, h: u8) -> Result<(u64, u32)>;
    fn refuse(&self, errno: u16) -> Result<()>;
    /// The thread that serves the call.
    fn thread(&self) -> Result<ThreadId>;
    fn reverse(&self, from: &[u8], into: &mut [u8]) -> Result<ThreadId>;
    /// Writes `byte` at every multiple of `step`, and nowhere else.
    fn stripe(&self, into: LeaseMut<'_>, step: u32, byte: u8) -> Result<ThreadId>;
    fn sum(&self, from: Lease<'_>) -> Result<(u64, u32)>;
    /// Keeps its core busy.
    fn work(&self, key: u64, nanos: u64) -> Result<()>;
    /// Waits until `count` calls are here, or the thread is killed.
    fn gather(&self, key: u64, count: u32) -> Result<()>;
    /// How many calls wait there.
    fn gathered(&self) -> Result<u32>;
    fn address_of_secret(&self) -> Result<u64>;
    /// Has a thread of the server's scribble on a channel.
    fn scribble(&self, key: u64, channel: u32, seed: u64, nanos: u64) -> Result<()>;
    /// Whether the server has that channel mapped.
    fn has_channel(&self, channel: u32) -> Result<bool>;
    fn die(&self, key: u64) -> Result<()>;
}
