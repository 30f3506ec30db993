//! A PCI function that the guest drives itself. Its registers are mapped, and its DMA goes straight to the guest's
//! RAM, which is all that the IOMMU lets it reach. Its configuration and its line pass through here.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::hardware::{Claim, Hardware, Unit};
use tessera_runtime::machine::Machine;
use tessera_runtime::native::interrupts;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Instant, Peer, Wait};
use zerocopy::FromZeros;

use crate::bus::{Access, PCI_INTERRUPT, PCI_REGISTERS};
use crate::gic::Gic;
use crate::memory::Memory;

const UNIT: Unit = Unit(0);
const COMMAND: u32 = 4;
const FIRST_BAR: u32 = 0x10;
const ROM: u32 = 0x30;
/// In a BAR.
const IS_WIDE: u32 = 4;

static DEVMGR: Peer<dyn Hardware> = Peer::new();

/// The guest can size it, but not move it.
#[derive(Default)]
struct Bar {
    home: u32,
    /// The bits that can be written.
    mask: u32,
    value: AtomicU32,
}

pub struct Function {
    pub memory: Memory,
    bars: [Bar; 6],
    /// Whether the guest has an interrupt that it has not ended.
    is_serving: Mutex<bool>,
    ended: Condvar,
}

impl Function {
    pub fn claim(own: &Machine) -> Result<Self, &'static str> {
        let mut claim = Claim::new_zeroed();
        DEVMGR.claim(UNIT, &mut claim).or(Err("its device is not there"))?;
        let bytes = own.dma_memory(claim.dma.address, claim.dma.len).ok_or("it has no RAM")?;
        let (mut bars, mut free) = (<[Bar; 6]>::default(), PCI_REGISTERS.start);
        for (nth, region) in claim.regions.iter().enumerate().filter(|(_, it)| it.address != 0) {
            let (len, kind) = (
                region.len.max(4096),
                DEVMGR.read_config(UNIT, FIRST_BAR + 4 * nth as u32).unwrap_or(0) & 0xf,
            );
            let home = free.next_multiple_of(len);
            free = Some(home + len)
                .filter(|&it| it <= PCI_REGISTERS.end)
                .ok_or("its device has too many registers")?;
            own.map_registers(home, region.address..region.address + len)
                .or(Err("its device cannot be mapped"))?;
            bars[nth] = Bar { home: home as u32 | kind, mask: !(len as u32 - 1), ..Bar::default() };
            bars.get_mut(nth + 1)
                .filter(|_| kind & IS_WIDE != 0)
                .into_iter()
                .for_each(|upper| upper.mask = u32::MAX);
        }
        let memory = Memory { start: claim.dma.bus_address, bytes };
        Ok(Self { memory, bars, is_serving: Mutex::new(false), ended: Condvar::new() })
    }

    /// Stops its DMA.
    pub fn reset(&self) {
        let _ = DEVMGR.write_config(UNIT, COMMAND, 2, 0);
        self.bars.iter().for_each(|bar| bar.value.store(bar.home, Relaxed));
        self.interrupt_has_ended();
    }

    /// It is the bus's only function. devmgr refuses the writes that would let it out, such as those for MSI.
    pub fn configure(&self, Access { offset, size, stored }: Access) -> u64 {
        let (offset, word) = (offset as u32, offset as u32 & !3);
        let bar = word.checked_sub(FIRST_BAR).and_then(|at| self.bars.get(at as usize / 4));
        let value = match (bar, stored) {
            _ if offset >= 4096 || size > 4 => u32::MAX,
            _ if word == ROM => 0,
            (Some(bar), Some(new)) => {
                bar.value.swap(new as u32 & bar.mask | bar.home & !bar.mask, Relaxed)
            }
            (Some(bar), None) => bar.value.load(Relaxed),
            (None, Some(new)) => {
                DEVMGR.write_config(UNIT, offset, size, new as u32).map_or(0, |()| 0)
            }
            (None, None) => DEVMGR.read_config(UNIT, word).unwrap_or(u32::MAX),
        };
        u64::from(value) >> (offset % 4 * 8)
    }

    pub fn interrupt_has_ended(&self) {
        *self.is_serving.lock() = false;
        self.ended.notify_all();
    }

    /// The real line stays masked until the next wait, so it is a level for the guest too.
    pub fn forward_interrupts(&self, gic: &Gic) {
        let Ok((bit, _)) = DEVMGR.connect(UNIT, 0) else { return };
        gic.watch(PCI_INTERRUPT);
        while interrupts::wait(1 << bit, Instant::NEVER).is_ok() {
            let mut is_serving = self.is_serving.lock();
            *is_serving = true;
            gic.raise(PCI_INTERRUPT);
            while *is_serving {
                let _ = self.ended.wait(&mut is_serving, Wait::Uninterruptible, Instant::NEVER);
            }
        }
    }
}
