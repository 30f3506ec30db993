//! A memory card's commands. Sections are those of the SD Physical Layer Simplified Specification.

use sdio_host::sd::{CSD, CardStatus, CurrentState, OCR, SCR, SD, SDSpecVersion};
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::host::{Host, SECTOR, Wiring, response};
use crate::delay::{SECOND, poll};
use crate::io::Mmio;

const GO_IDLE: u8 = 0;
const SEND_IDENTITY: u8 = 2;
const SEND_ADDRESS: u8 = 3;
const SWITCH_FUNCTION: u8 = 6;
const SELECT: u8 = 7;
const SEND_INTERFACE_CONDITIONS: u8 = 8;
const SEND_SPECIFICS: u8 = 9;
const STOP: u8 = 12;
const SEND_STATUS: u8 = 13;
const SET_BLOCK_LENGTH: u8 = 16;
/// Each is followed by the command for several blocks.
const READ_BLOCK: u8 = 17;
const WRITE_BLOCK: u8 = 24;
/// It comes before each of the three below.
const APPLICATION: u8 = 55;
const SET_BUS_WIDTH: u8 = 6;
const SEND_OPERATING_CONDITIONS: u8 = 41;
const SEND_CONFIGURATION: u8 = 51;

/// Bits of the card's status (4.10.1). A bad CRC and an illegal command are left out, because they
/// are reported one command late.
const OUT_OF_RANGE: u32 = 1 << 31;
const FAILURES: u32 = 0xfd38_0000;

pub struct Card {
    pub bytes: u64,
    pub read_only: bool,
    identity: u128,
    /// As an argument.
    address: u32,
    /// SDHC and SDXC count in sectors, and SDSC in bytes.
    high_capacity: bool,
}

fn check(status: u32) -> Result<()> {
    if status & FAILURES == 0 { Ok(()) } else { Err(Errno::EIO) }
}

/// Takes the card from power-up to the ready state (4.2.3), and returns whether it has high capacity.
fn wake<R: Mmio, W: Wiring>(host: &Host<R, W>) -> Result<bool> {
    /// 2.7 to 3.6 V, and a pattern to echo.
    const PROBE: u32 = 0x1aa;
    const FROM_3_2_TO_3_4_VOLTS: u32 = 3 << 20;
    /// The host knows SDHC, and can power SDXC at full speed.
    const MODERN: u32 = 1 << 30 | 1 << 28;

    host.command(GO_IDLE, 0, response::NONE)?;
    let is_modern = match host.command(SEND_INTERFACE_CONDITIONS, PROBE, response::STATUS) {
        Ok(echo) if echo & 0xfff == PROBE => true,
        Ok(_) => return Err(Errno::EPROTO),
        // Version 1 does not know the command.
        Err(Errno::ETIMEDOUT) => false,
        Err(errno) => return Err(errno),
    };
    let offer = FROM_3_2_TO_3_4_VOLTS | if is_modern { MODERN } else { 0 };
    poll(2 * SECOND, || {
        let conditions = (host.command(APPLICATION, 0, response::STATUS))
            .and_then(|_| host.command(SEND_OPERATING_CONDITIONS, offer, response::CONDITIONS));
        let conditions = OCR::<SD>::from(conditions.map_err(|errno| match errno {
            Errno::ETIMEDOUT => Errno::ENOMEDIUM,
            other => other,
        })?);
        Ok((!conditions.is_busy()).then(|| is_modern && conditions.high_capacity()))
    })
}

impl Card {
    /// Makes the card in the slot ready for transfers, at high speed if `fast` and both ends allow.
    pub fn set_up<R: Mmio, W: Wiring>(host: &mut Host<R, W>, fast: bool) -> Result<Self> {
        const WRITE_PROTECTED: u128 = 3 << 12;
        const LOCKED: u32 = 1 << 25;

        host.power_up()?;
        let high_capacity = wake(host)?;
        host.command(SEND_IDENTITY, 0, response::LONG)?;
        let identity = host.long_response();
        let address = host.command(SEND_ADDRESS, 0, response::STATUS)? & 0xffff_0000;
        host.set_clock(25_000_000)?;
        host.command(SEND_SPECIFICS, address, response::LONG)?;
        let specifics = host.long_response();
        // No argument can name more than this.
        let reach = if high_capacity { (SECTOR as u64) << 32 } else { 1 << 32 };
        let bytes = CSD::<SD>::from(specifics).card_size().min(reach) & !(SECTOR as u64 - 1);
        let read_only = specifics & WRITE_PROTECTED != 0;
        if host.command(SELECT, address, response::BUSY)? & LOCKED != 0 {
            return Err(Errno::EACCES);
        }
        if !high_capacity {
            check(host.command(SET_BLOCK_LENGTH, SECTOR as u32, response::STATUS)?)?;
        }

        host.command(APPLICATION, address, response::STATUS)?;
        host.transfer((SEND_CONFIGURATION, 0), 8, false, check)?;
        let configuration = SCR(u64::from_be(host.buffer().read(0)));
        if configuration.bus_width_four() {
            host.command(APPLICATION, address, response::STATUS)?;
            check(host.command(SET_BUS_WIDTH, 2, response::STATUS)?)?;
            host.use_four_bits();
        }
        if fast && host.has_high_speed() && configuration.version() != SDSpecVersion::V1_0 {
            // Function 1 of group 1, and no change to the others. The answer says what it got (4.3.10).
            host.transfer((SWITCH_FUNCTION, 0x80ff_fff1), 64, false, check)?;
            if host.buffer().read::<u8>(16) & 0xf == 1 {
                host.use_high_speed()?;
            }
        }
        Ok(Self { bytes, read_only, identity, address, high_capacity })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.identity, self.bytes) == (other.identity, other.bytes)
    }

    /// Moves `len` bytes between the host's buffer and the card.
    pub fn exchange<R: Mmio, W: Wiring>(
        &self,
        host: &Host<R, W>,
        offset: u64,
        len: u32,
        is_write: bool,
    ) -> Result<()> {
        let index =
            if is_write { WRITE_BLOCK } else { READ_BLOCK } + u8::from(len as usize > SECTOR);
        let place = if self.high_capacity { offset / SECTOR as u64 } else { offset };
        let last = host.transfer((index, place as u32), len as usize, is_write, check)?;
        // A card may run on past its last block before it is stopped (4.3.3).
        let excused = if offset + u64::from(len) == self.bytes { OUT_OF_RANGE } else { 0 };
        check(last & !excused)?;
        // Only its status tells whether it could program the data.
        if is_write { self.settle(host, |status| check(status & !excused)) } else { Ok(()) }
    }

    /// Ends whatever a failed transfer has left it doing.
    pub fn stop<R: Mmio, W: Wiring>(&self, host: &Host<R, W>) -> Result<()> {
        // A card that has stopped already does not answer.
        let _ = host.command(STOP, 0, response::STOPPED);
        self.settle(host, |_| Ok(()))
    }

    /// Waits until it is ready for another transfer.
    fn settle<R: Mmio, W: Wiring>(
        &self,
        host: &Host<R, W>,
        check: impl Fn(u32) -> Result<()>,
    ) -> Result<()> {
        poll(2 * SECOND, || {
            let status = host.command(SEND_STATUS, self.address, response::STATUS)?;
            check(status)?;
            let status = CardStatus::<SD>::from(status);
            Ok((status.ready_for_data() && status.state() == CurrentState::Transfer).then_some(()))
        })
    }
}
