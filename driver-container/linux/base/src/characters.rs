// SPDX-License-Identifier: GPL-2.0
//! Linux's character devices, for fs.

use alloc::collections::BTreeMap;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_interfaces::device::{Device, DeviceHandle, Node};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_interfaces::readiness::{ListId, PollEvents, Watchers};
use tessera_runtime::sync::Mutex;
use tessera_runtime::transfer::zeroes;
use tessera_runtime::{Errno, Faults, Lease, LeaseMut, time};

use crate::exports::EXPORTS;
use crate::request::{Operation, Request};
use crate::{Base, PROBING_NANOS, incarnation};

/// A longer read or write is cut short.
const LONGEST: usize = 256 << 10;

/// The files that have been polled, with what each is ready for.
static POLLED: Mutex<BTreeMap<u32, (PollEvents, Watchers)>> = Mutex::new(BTreeMap::new());

/// `host_publish`.
pub extern "C" fn publish(file: u32, ready: u32, renewed: u32) {
    let events = |bits| PollEvents::from_bits_truncate(bits as u16);
    if let Some((now, watchers)) = POLLED.lock().get_mut(&file) {
        *now = events(ready);
        watchers.publish(events(renewed), |()| events(ready));
    }
}

/// A handle from before a restart fails.
fn file(handle: DeviceHandle) -> Result<u32> {
    if handle.0 >> 32 == incarnation().into() { Ok(handle.0 as u32) } else { Err(Errno::EIO) }
}

/// A restart does not wait for Linux, so the first opens after it do.
fn find(number: DeviceNumber) -> Option<u32> {
    static HAS_SETTLED: AtomicBool = AtomicBool::new(false);
    EXPORTS.character(number).or_else(|| {
        if incarnation() > 1 && !HAS_SETTLED.load(Relaxed) {
            let deadline = time::now().after(PROBING_NANOS);
            let outcome = Request::new(Operation::Settle, 0).try_until(deadline);
            EXPORTS.await_announcements(deadline);
            // `EIO` says that Linux has no thread, or none yet.
            HAS_SETTLED.store(outcome != Err(Errno::EIO), Relaxed);
        }
        EXPORTS.character(number)
    })
}

fn transfer(operation: Operation, file: u32, bytes: &mut [u8], nonblocking: bool) -> Result<usize> {
    let flags = if nonblocking { OpenFlags::NONBLOCK.bits() } else { 0 };
    let most = bytes.len();
    let request = Request::new(operation, file).with(0, flags).over(bytes);
    request.perform_interruptibly().0.map(|len| len.min(most))
}

impl Device for Base {
    /// devmgr registers them.
    fn nodes(&self, _skip: u32, _into: &mut [Node]) -> Result<usize> {
        Ok(0)
    }

    fn open(&self, number: DeviceNumber, flags: OpenFlags) -> Result<DeviceHandle> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let device = find(number).ok_or(Errno::ENXIO)?;
        let file = NEXT.fetch_add(1, Relaxed);
        let request = Request::new(Operation::FileOpen, device).with(file.into(), flags.bits());
        request.perform_interruptibly().0?;
        Ok(DeviceHandle(u64::from(incarnation()) << 32 | u64::from(file)))
    }

    fn close(&self, handle: DeviceHandle) -> Result<()> {
        let file = file(handle)?;
        POLLED.lock().remove(&file);
        Request::new(Operation::FileClose, file).perform().map(drop)
    }

    fn read(
        &self,
        handle: DeviceHandle,
        mut into: LeaseMut<'_>,
        nonblocking: bool,
    ) -> Result<usize> {
        let mut bytes = zeroes(into.len().min(LONGEST))?;
        let len = transfer(Operation::FileRead, file(handle)?, &mut bytes, nonblocking)?;
        into.write_all(&bytes[..len]).map(|()| len)
    }

    fn write(&self, handle: DeviceHandle, from: Lease<'_>, nonblocking: bool) -> Result<usize> {
        let mut bytes = zeroes(from.len().min(LONGEST))?;
        let len = from.read(&mut bytes, Faults::Take);
        if len == 0 && !from.is_empty() {
            return Err(Errno::EFAULT);
        }
        transfer(Operation::FileWrite, file(handle)?, &mut bytes[..len], nonblocking)
    }

    fn watch(&self, handle: DeviceHandle, list: ListId, on: bool) -> Result<PollEvents> {
        let file = file(handle)?;
        if on {
            POLLED.lock().entry(file).or_default();
            Request::new(Operation::FileWatch, file).perform()?;
        }
        let mut polled = POLLED.lock();
        let Some((ready, watchers)) = polled.get_mut(&file) else { return Ok(PollEvents::empty()) };
        watchers.set(list, on, (), *ready)
    }

    /// Some commands that claim an input take a number in its place, so a bad address is the
    /// driver's to find.
    fn ioctl(
        &self,
        handle: DeviceHandle,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        mut output: LeaseMut<'_>,
    ) -> Result<u64> {
        let mut bytes = zeroes(input.len().max(output.len()))?;
        let readable = input.read(&mut bytes, Faults::Take);
        if readable < input.len() {
            bytes.truncate(readable);
        }
        let request = Request::new(Operation::FileIoctl, file(handle)?).with(argument, command);
        let (outcome, written) = request.over(&mut bytes).perform_interruptibly();
        let start = written.start;
        let written = bytes.get(written).unwrap_or_default();
        output.slice(start, written.len()).write_all(written)?;
        outcome.map(|value| value as u64)
    }
}
