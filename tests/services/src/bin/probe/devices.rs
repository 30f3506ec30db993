//! Playing a driver container, with whatever device the system file gives the probe.

use tessera_interfaces::Result;
use tessera_interfaces::hardware::{Claim, Hardware, Unit};
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::native::{devices, interrupts, ports};
use tessera_runtime::{Errno, Peer, info, thread, time};
use tessera_test_services::control::{Words, number};
use zerocopy::FromZeros;

static DEVMGR: Peer<dyn Hardware> = Peer::new();

fn unit(words: &mut Words) -> Result<Unit> {
    number(words).map(Unit)
}

/// Gives up its one chunk whenever mem runs short.
fn oblige() {
    while DEVMGR.await_pressure().and_then(|()| DEVMGR.release_dma(0)).is_ok() {}
}

/// `UNIT FIELD`.
fn claim(words: &mut Words) -> Result<u64> {
    let mut claim = Claim::new_zeroed();
    DEVMGR.claim(unit(words)?, &mut claim)?;
    match words.next() {
        Some("registers") => Ok(claim.regions[0].address),
        Some("physical") => Ok(claim.regions[0].physical),
        Some("memory") => Ok(claim.dma.address),
        Some("bus") => Ok(claim.dma.bus_address),
        _ => Ok(claim.location.into()),
    }
}

pub fn run(words: &mut Words) -> Result<u64> {
    match words.next().unwrap_or_default() {
        "claim" => claim(words),
        "connect" => DEVMGR.connect(Unit(0), 1).map(|(bit, _)| 1 << bit),
        "vectors" => DEVMGR.connect(unit(words)?, number(words)?).map(|(bit, _)| 1 << bit),
        "message" => DEVMGR.connect_message(unit(words)?).map(|bit| 1 << bit),
        "read" => DEVMGR.read_config(unit(words)?, number(words)?).map(u64::from),
        "write" => DEVMGR
            .write_config(unit(words)?, number(words)?, number(words)?, number(words)?)
            .map(|()| 0),
        "release" => DEVMGR.release_dma(number(words)?).map(|()| 0),
        "regain" => DEVMGR.regain_dma(number(words)?).map(|()| 0),
        "oblige" => thread::spawn(SERVICE_PRIORITY, oblige).map(|_| 0),
        "allow-dma" => DEVMGR.allow_dma(Unit(0)).map(|()| 0),
        "borrow" => DEVMGR.map_firmware_memory(Unit(0), number(words)?, 1),
        "wait" => interrupts::wait(number(words)?, time::now().after(number(words)?)),
        // SAFETY: none, as in `access`.
        "peek" => Ok(unsafe { (number::<u64>(words)? as *const u32).read_volatile() }.into()),
        "poke" => {
            let (address, value) = (number::<u64>(words)?, number(words)?);
            // SAFETY: as above.
            unsafe { (address as *mut u32).write_volatile(value) };
            Ok(0)
        }
        "seize" => {
            let start = number::<u64>(words)?;
            devices::map_registers(info().id, &(start..start + 1), &(0..0))
        }
        "port" => ports::read(number(words)?).map(u64::from),
        _ => Err(Errno::EINVAL),
    }
}
