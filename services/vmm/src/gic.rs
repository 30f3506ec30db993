//! The distributor of a GICv2 or a GICv3, with 64 interrupts of one priority. Their state is in the vCPUs' pages.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use tessera_runtime::abi::machine::Vcpu;
use tessera_runtime::machine;

use crate::bus::{Access, REDISTRIBUTOR_SIZE};

const FIRST_SHARED: u64 = 32;

#[derive(Default)]
pub struct Gic {
    pub version: u8,
    vcpus: Vec<&'static Vcpu>,
    control: AtomicU32,
    /// Each shared interrupt's vCPU.
    targets: [AtomicU8; 32],
    /// They are kept only to be read back.
    triggers: [AtomicU32; 4],
}

impl Gic {
    pub fn new(version: u8, vcpus: Vec<&'static Vcpu>) -> Self {
        Self { version, vcpus, ..Self::default() }
    }

    pub fn reset(&self) {
        self.control.store(0, Relaxed);
        self.targets.iter().for_each(|it| it.store(0, Relaxed));
        for vcpu in &self.vcpus {
            vcpu.pending.store(0, SeqCst);
            vcpu.enabled.store(0, SeqCst);
        }
    }

    pub fn watch(&self, number: u32) {
        self.vcpus.iter().for_each(|vcpu| vcpu.watched.store(1 << number, Relaxed));
    }

    /// A shared one.
    pub fn raise(&self, number: u32) {
        machine::raise(self.targets[number as usize % 32].load(SeqCst).into(), 1 << number);
    }

    /// To a set of vCPUs.
    pub fn send(&self, number: u64, targets: u64) {
        let chosen = (0..self.vcpus.len()).filter(|vcpu| targets & 1 << vcpu != 0);
        chosen.for_each(|vcpu| machine::raise(vcpu, 1 << (number % 16)));
    }

    /// A write to ICC_SGI1R_EL1. The vCPUs differ only in their lowest affinity.
    pub fn send_by_register(&self, from: usize, value: u64) {
        const TO_OTHERS: u64 = 1 << 40;
        const OTHER_AFFINITIES: u64 = 0x00ff_f0ff_00ff_0000;
        let listed = if value & OTHER_AFFINITIES == 0 { value & 0xffff } else { 0 };
        self.send(value >> 24, if value & TO_OTHERS != 0 { !(1 << from) } else { listed });
    }

    fn route(&self, number: u64, to: u64) {
        let (target, bit) = (&self.targets[number as usize % 32], 1 << number);
        if to < self.vcpus.len() as u64 {
            let old = self.vcpus[usize::from(target.swap(to as u8, SeqCst))];
            machine::raise(to as usize, old.pending.fetch_and(!bit, SeqCst) & bit);
        }
    }

    /// The registers that set and clear enabled, pending and active interrupts. `own` has the first word of each.
    fn bits(&self, own: usize, Access { offset, stored, .. }: Access) -> u64 {
        let (is_shared, sets) = (offset % 0x80 == 4, offset & 0x80 == 0);
        let set: fn(&Vcpu) -> &AtomicU64 = match offset >> 8 {
            1 => |it| &it.enabled,
            2 => |it| &it.pending,
            _ => |it| &it.active,
        };
        let (vcpus, shift) =
            if is_shared { (0..self.vcpus.len(), FIRST_SHARED) } else { (own..own + 1, 0) };
        let Some(bits) = stored.map(|it| u64::from(it as u32) << shift) else {
            return vcpus.fold(0, |all, nth| all | set(self.vcpus[nth]).load(SeqCst)) >> shift;
        };
        if sets && is_shared && offset >> 8 == 2 {
            (32..64).filter(|number| bits & 1 << number != 0).for_each(|number| self.raise(number));
            return 0;
        }
        for nth in vcpus {
            let word = set(self.vcpus[nth]);
            let old =
                if sets { word.fetch_or(bits, SeqCst) } else { word.fetch_and(!bits, SeqCst) };
            if sets && old & bits != bits {
                machine::raise(nth, 0);
            }
        }
        0
    }

    /// What a distributor and a redistributor's second frame have in common.
    fn arrays(&self, own: usize, access: Access) -> u64 {
        match (access.offset, access.stored) {
            (0x80..0x88, None) if self.version == 3 => u32::MAX.into(),
            (offset @ 0x100..0x400, _) if matches!(offset % 0x80, 0 | 4) => self.bits(own, access),
            (0x400..0x440, None) => 0xa0a0_a0a0,
            (offset @ 0xc00..0xc10, stored) => {
                let word = &self.triggers[offset as usize / 4 % 4];
                stored.inspect(|&value| word.store(value as u32, Relaxed));
                word.load(Relaxed).into()
            }
            _ => 0,
        }
    }

    /// Registers that it lacks read as 0, and ignore writes.
    pub fn distributor(&self, vcpu: usize, access: Access) -> u64 {
        /// Affinity routing, and one security state.
        const MODERN: u64 = 0x50;
        let (count, target) = (self.vcpus.len() as u64, |number: u64| {
            self.targets[number as usize % 32].load(SeqCst)
        });
        let numbers =
            |first: u64| (first..(first + u64::from(access.size)).min(64)).zip((0..).step_by(8));
        match (self.version, access.offset, access.stored) {
            (_, 0, Some(value)) => self.control.store(value as u32 & 3, Relaxed),
            (version, 0, None) => {
                return u64::from(self.control.load(Relaxed))
                    | if version == 3 { MODERN } else { 0 };
            }
            (2, 4, None) => return 1 | (count - 1) << 5,
            (3, 4, None) => return 1 | 9 << 19,
            (2, 0x800..0x820, None) => return 0x0101_0101 << vcpu,
            (2, offset @ 0x820..0x840, None) => {
                return numbers(offset - 0x800)
                    .map(|(number, shift)| 1 << target(number) << shift)
                    .sum();
            }
            (2, offset @ 0x820..0x840, Some(masks)) => {
                numbers(offset - 0x800).for_each(|(it, shift)| {
                    self.route(it, ((masks >> shift) as u8).trailing_zeros().into())
                });
            }
            (2, 0xf00, Some(value)) => self.send(
                value,
                [value >> 16 & 0xff, !(1 << vcpu), 1 << vcpu, 0][value as usize >> 24 & 3],
            ),
            (3, offset @ 0x6100..0x6200, stored) if offset % 8 == 0 => {
                stored.inspect(|&to| self.route((offset - 0x6000) / 8, to));
                return target(offset / 8).into();
            }
            (2, 0xfe8, None) | (3, 0xffe8, None) => return u64::from(self.version) << 4,
            _ => return self.arrays(vcpu, access),
        }
        0
    }

    pub fn redistributor(&self, access: Access) -> u64 {
        let (vcpu, offset) =
            (access.offset / REDISTRIBUTOR_SIZE, access.offset % REDISTRIBUTOR_SIZE);
        let kind = vcpu << 32 | vcpu << 8 | u64::from(vcpu + 1 == self.vcpus.len() as u64) << 4;
        match offset {
            8 => kind,
            12 => kind >> 32,
            0xffe8 => 0x30,
            0x1_0000.. => {
                self.arrays(vcpu as usize, Access { offset: offset - 0x1_0000, ..access })
            }
            _ => 0,
        }
    }
}
