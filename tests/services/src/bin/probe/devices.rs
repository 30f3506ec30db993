//! Playing a driver container, with whatever device the system file gives the probe.

use tessera_interfaces::Result;
use tessera_interfaces::hardware::{Claim, Hardware, Unit};
use tessera_runtime::native::{devices, interrupts, ports};
use tessera_runtime::{Errno, Peer, info, time};
use tessera_test_services::control::{Words, number};
use zerocopy::FromZeros;

static DEVMGR: Peer<dyn Hardware> = Peer::new();

/// `UNIT FIELD`.
fn claim(words: &mut Words) -> Result<u64> {
    let mut claim = Claim::new_zeroed();
    DEVMGR.claim(Unit(number(words)?), &mut claim)?;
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
