//! A function that a container has. What decides where it answers and whom it interrupts stays devmgr's.

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Region;
use tessera_runtime::Errno;

use super::capabilities::{self as id, Capabilities};
use super::function::{
    BARS, COMMAND, CONFIG_SIZE, DECODE_MEMORY, Function, HEADER, MASTER, NO_LINE, ROM,
};
use super::reset::Stage;

/// The command register's bits that a container decides. The others would turn on ports, or report errors
/// to the whole machine.
const FREE_COMMANDS: u32 = DECODE_MEMORY | MASTER | WRITE_AND_INVALIDATE | PARITY | NO_LINE;
const WRITE_AND_INVALIDATE: u32 = 1 << 4;
const PARITY: u32 = 1 << 6;
const START_SELF_TEST: u32 = 1 << 30;

/// In the PCI Express capability.
pub(super) const DEVICE_CONTROL: u32 = 8;
/// Its payload size, which the whole path must agree on, and its leave to use other functions' ids.
const PAYLOAD_SIZE: u32 = 7 << 5;
const PHANTOM_FUNCTIONS: u32 = 1 << 9;

/// In the power management capability.
pub(super) const POWER_CONTROL: u32 = 4;
pub(super) const POWER_STATE: u32 = 3;

const VIRTIO: u16 = 0x1af4;

pub struct Control {
    pub(super) function: Function,
    pub(super) capabilities: Capabilities,
    is_virtio: bool,
    bars: [u32; 6],
    /// What the PCI Express capability's control register held at first.
    pub(super) device_control: u32,
    pub(super) stage: Stage,
    /// The wired line is the kind of interrupt that is on.
    pub(super) line_is_on: bool,
    /// The physical addresses of its MSI-X table.
    table: Option<Range<u64>>,
}

impl Control {
    /// Its registers must have been placed, in `regions`.
    pub fn new(function: Function, regions: &[Region; 6]) -> Self {
        let capabilities = Capabilities::read(function);
        let express = capabilities.find(id::EXPRESS);
        Self {
            function,
            is_virtio: function.id() as u16 == VIRTIO,
            bars: core::array::from_fn(|index| function.read(BARS + 4 * index as u32)),
            device_control: express.map_or(0, |at| function.read(at + DEVICE_CONTROL)),
            stage: Stage::Untouched,
            line_is_on: false,
            table: capabilities
                .find(id::MSIX)
                .and_then(|at| super::messages::table(function, at, regions)),
            capabilities,
        }
    }

    pub fn location(&self) -> u32 {
        self.function.location
    }

    /// `None` unless it has one that lies within its registers.
    pub fn message_table(&self) -> Option<Range<u64>> {
        self.table.clone()
    }

    /// As `Hardware::write_config`. Bits that are not the container's keep their values, as read-only ones do.
    /// It can turn bus mastering off, but not on: see [`asks_for_dma`](Self::asks_for_dma).
    pub fn write(&mut self, offset: u32, size: u32, value: u32) -> Result<()> {
        if !matches!(size, 1 | 2 | 4) || offset >= CONFIG_SIZE || !offset.is_multiple_of(size) {
            return Err(Errno::EINVAL);
        }
        self.stage = Stage::Written;
        let (register, shift) = (offset & !3, 8 * (offset & 3));
        let lanes = u32::MAX >> (32 - 8 * size) << shift;
        let mut word = value << shift & lanes;
        match register {
            COMMAND => {
                if lanes & 0xffff != 0 {
                    let now = self.commands();
                    self.set_command(now & !lanes | word & (now | !MASTER))?;
                }
                // The status register is next to it, and a one there clears a bit.
                if lanes >> 16 != 0 {
                    let from = offset.max(COMMAND + 2);
                    self.function.write_sized(from, size.min(2), word >> (8 * (from & 3)));
                }
                return Ok(());
            }
            HEADER => word &= !START_SELF_TEST,
            BARS..0x28 | ROM => return self.put_bars_back(),
            _ if self.is_devmgrs(register) => return Err(Errno::EPERM),
            _ if self.capabilities.find(id::EXPRESS).map(|at| at + DEVICE_CONTROL)
                == Some(register) =>
            {
                word =
                    word & !(PAYLOAD_SIZE | PHANTOM_FUNCTIONS) | self.device_control & PAYLOAD_SIZE;
            }
            _ => {}
        }
        self.function.write_sized(offset, size, (word & lanes) >> shift);
        Ok(())
    }

    /// Whether such a write sets the bit for bus mastering.
    pub fn asks_for_dma(offset: u32, value: u32) -> bool {
        offset == COMMAND && value & MASTER != 0
    }

    /// Whether the register is in a capability that moves registers, makes interrupts or new functions, or
    /// gets past an IOMMU.
    fn is_devmgrs(&self, register: u32) -> bool {
        let Some((id, at)) = self.capabilities.before(register) else { return false };
        let len = match id {
            id::MSI => super::messages::plain_len(self.function.read(at)),
            id::MSIX => 12,
            // virtio's lets configuration space reach the BARs, with the MSI-X table.
            id::VENDOR if self.is_virtio => 20,
            id::ALTERNATIVE_ROUTING | id::TRANSLATION | id::ADDRESS_SPACE_IDS => 8,
            id::PAGE_REQUESTS => 16,
            id::ACCESS_CONTROL => 40,
            id::MULTICAST => 48,
            id::RESIZABLE_BARS | id::RESIZABLE_VIRTUAL_BARS => 52,
            id::SINGLE_ROOT | id::MULTIPLE_ROOTS => 64,
            id::HYPERTRANSPORT | id::ENHANCED_ALLOCATION => CONFIG_SIZE,
            _ => 0,
        };
        register - at < len
    }

    /// The command register. A function that is resetting gives all ones, and is about to have none.
    pub(super) fn commands(&self) -> u32 {
        Some(self.function.read(COMMAND) & 0xffff).filter(|&it| it != 0xffff).unwrap_or(0)
    }

    /// As [`command`](Self::command), for changes that cannot be refused: at worst the function is left off.
    pub(super) fn adjust(&self, set: u32, clear: u32) {
        let _ = self.command(set, clear);
    }

    /// Sets and clears bits of the command register.
    pub(super) fn command(&self, set: u32, clear: u32) -> Result<()> {
        self.set_command(self.commands() & !clear | set)
    }

    /// As a claim leaves it: its registers answer, and it does no DMA.
    pub fn present(&self) -> Result<()> {
        self.command(DECODE_MEMORY, MASTER)
    }

    pub fn allow_dma(&self) -> Result<()> {
        self.command(MASTER, 0)
    }

    /// A reset clears the BARs and this register alike, and the container can cause one at any time.
    /// `EIO` leaves the function off, because it does not keep its addresses.
    fn set_command(&self, wanted: u32) -> Result<()> {
        let command = wanted & FREE_COMMANDS | if self.line_is_on { 0 } else { NO_LINE };
        let write = |command| self.function.write_sized(COMMAND, 2, command);
        if command & DECODE_MEMORY == 0 {
            write(command);
            return Ok(());
        }
        let outcome = self.put_bars_back().and_then(|()| {
            write(command);
            // A reset that was under way may have ended between the two.
            self.check_bars()
        });
        outcome.inspect_err(|_| write(NO_LINE))
    }

    fn check_bars(&self) -> Result<()> {
        let holds = |(register, bar)| self.function.read(register) == bar;
        (BARS..).step_by(4).zip(self.bars).all(holds).then_some(()).ok_or(Errno::EIO)
    }

    fn put_bars_back(&self) -> Result<()> {
        self.check_bars().or_else(|_| {
            (BARS..).step_by(4).zip(self.bars).for_each(|(at, bar)| self.function.write(at, bar));
            self.check_bars()
        })
    }

    /// Whether it is in a power state in which its registers do not answer.
    pub(super) fn is_asleep(&self) -> bool {
        let state = |at| self.function.read(at + POWER_CONTROL) & POWER_STATE;
        self.capabilities.find(id::POWER).is_some_and(|at| state(at) != 0)
    }
}
