// SPDX-License-Identifier: GPL-2.0
//! Starting Linux, and the functions that it calls. `arch/tessera/include/asm/host.h` is the other side.

use alloc::vec::Vec;
use core::slice;

use tessera_drivers::io::{Claimed, devmgr};
use tessera_interfaces::Result;
use tessera_interfaces::hardware::{BoardFirmware, Claim, Unit};
use tessera_runtime::abi::layout::{CHUNK_SIZE, IC2_BASE};
use tessera_runtime::native::{self, interrupts};
use tessera_runtime::{Errno, Instant, Peer, config, info, log, time};

use crate::exports::{EXPORTS, Offer};
use crate::{characters, request, twin};

/// Where `kernel/vmlinux.lds.S` puts Linux's entry point.
const ENTRY: u64 = IC2_BASE + CHUNK_SIZE as u64;
/// `TESSERA_MAX_UNITS`.
const MAX_UNITS: usize = 32;

/// `struct tessera_boot`.
#[repr(C)]
struct Boot {
    calls: *const *const (),
    claims: *const Claim,
    units: usize,
    parameters: *const u8,
    parameters_size: usize,
    epoch: *const u64,
    is_restart: u64,
    seed: [u8; 32],
}

/// In the order of `TESSERA_HOST_CALLS`.
const CALLS: &[*const ()] = &[
    now as _,
    wait as _,
    log as _,
    abort as _,
    read_config as _,
    write_config as _,
    connect as _,
    connect_message as _,
    property as _,
    release as _,
    regain as _,
    request::take as _,
    request::complete as _,
    offer as _,
    characters::publish as _,
    twin::prepare as _,
    twin::run as _,
    twin::hold as _,
    twin::abandon as _,
    twin::needs_reset as _,
    connect_line as _,
    child_property as _,
    load_usb_firmware as _,
];

/// Makes the calling thread Linux's CPU. There is at least one device.
pub fn run_linux(devices: &[Claimed]) -> ! {
    let mut claims: Vec<Claim> = devices.iter().map(|device| *device.description()).collect();
    let bus_address = claims[0].dma.bus_address;
    let usable = claims.iter().take(MAX_UNITS).take_while(|it| it.dma.bus_address == bus_address);
    let units = usable.count();
    if units < claims.len() {
        log!(
            "only the first {units} devices are used: a container has at most {MAX_UNITS}, which \
             must see memory at the same addresses"
        );
        claims.truncate(units);
    }
    let boot = Boot {
        calls: CALLS.as_ptr(),
        claims: claims.as_ptr(),
        units,
        parameters: config().as_ptr(),
        parameters_size: config().len(),
        epoch: info().epoch.as_ptr(),
        is_restart: (crate::incarnation() > 1).into(),
        seed: info().seed,
    };
    // SAFETY: xtask has put Linux there. It never returns, so all that `boot` names stays.
    unsafe { core::mem::transmute::<u64, extern "C" fn(&Boot) -> !>(ENTRY)(&boot) }
}

/// A value, or a negative errno.
pub fn long(result: Result<impl Into<i64>>) -> i64 {
    result.map_or_else(|Errno(errno)| -i64::from(errno), Into::into)
}

pub fn status(result: Result<()>) -> i64 {
    long(result.map(|()| 0))
}

extern "C" fn now() -> u64 {
    time::now().0
}

extern "C" fn wait(mask: u64, deadline: u64) -> u64 {
    interrupts::wait(mask, Instant(deadline)).unwrap_or(0)
}

unsafe extern "C" fn log(line: *const u8, size: usize) {
    // SAFETY: Linux passes its own memory.
    let line = unsafe { slice::from_raw_parts(line, size) };
    match str::from_utf8(line) {
        Ok(line) => log!("{line}"),
        Err(_) => log!("{}", line.escape_ascii()),
    }
}

extern "C" fn abort() -> ! {
    native::abort()
}

extern "C" fn read_config(unit: u32, offset: u32) -> i64 {
    long(devmgr().read_config(Unit(unit), offset))
}

extern "C" fn write_config(unit: u32, offset: u32, size: u32, value: u32) -> i64 {
    status(devmgr().write_config(Unit(unit), offset, size, value))
}

/// The word's last bit is for requests.
fn unless_last(bits: u32) -> Result<()> {
    if bits < u64::BITS { Ok(()) } else { Err(Errno::ENOSPC) }
}

extern "C" fn connect(unit: u32, vectors: u32) -> i64 {
    long(
        devmgr().connect(Unit(unit), vectors).and_then(|(first, count)| {
            unless_last(first + count.max(1)).map(|()| first + 256 * count)
        }),
    )
}

extern "C" fn connect_message(unit: u32) -> i64 {
    long(devmgr().connect_message(Unit(unit)).and_then(|bit| unless_last(bit + 1).map(|()| bit)))
}

unsafe extern "C" fn property(unit: u32, nth: u32, into: *mut u8, size: usize) -> i64 {
    // SAFETY: Linux passes its own memory, and waits.
    let into = unsafe { slice::from_raw_parts_mut(into, size) };
    long(devmgr().property(Unit(unit), nth, into).map(|len| len as u32))
}

extern "C" fn connect_line(unit: u32, nth: u32) -> i64 {
    long(devmgr().connect_line(Unit(unit), nth).and_then(|bit| unless_last(bit + 1).map(|()| bit)))
}

unsafe extern "C" fn child_property(unit: u32, nth: u32, into: *mut u8, size: usize) -> i64 {
    // SAFETY: Linux passes its own memory, and waits.
    let into = unsafe { slice::from_raw_parts_mut(into, size) };
    long(devmgr().child_property(Unit(unit), nth, into).map(|len| len as u32))
}

extern "C" fn load_usb_firmware() -> i64 {
    static FIRMWARE: Peer<dyn BoardFirmware> = Peer::new();
    status(FIRMWARE.load_usb_firmware())
}

extern "C" fn release(chunk: u32) -> i64 {
    status(devmgr().release_dma(chunk))
}

extern "C" fn regain(chunk: u32) -> i64 {
    status(devmgr().regain_dma(chunk))
}

extern "C" fn offer(offer: &Offer) {
    EXPORTS.add(offer);
}
