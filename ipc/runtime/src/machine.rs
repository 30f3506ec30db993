//! A domain's virtual machine. It needs the grant `machine`.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicU8, AtomicU16};

use tessera_abi::Errno;
use tessera_abi::call::Op;
use tessera_abi::layout::{AREA_SIZE, HEAP_OFFSET, PAGE_SIZE, REGISTERS_OFFSET};
use tessera_abi::machine::{Exit, MEMORY_ADDRESS, PAYLOAD_ADDRESS, VCPUS_ADDRESS, Vcpu};

use crate::native::simple;
use crate::{arch, info};

/// Memory that a guest may change at any time, so it is only ever copied.
#[derive(Clone, Copy)]
pub struct Shared(pub &'static [AtomicU8]);

impl Shared {
    /// # Safety
    /// That much must be mapped there, and be no Rust object.
    unsafe fn at(address: u64, len: u64) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { core::slice::from_raw_parts(address as *const AtomicU8, len as usize) })
    }

    fn start(self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn part(self, offset: u64, len: usize) -> Option<Self> {
        self.0.get(offset as usize..)?.get(..len).map(Self)
    }

    /// Copies as much as both hold.
    pub fn read(self, into: &mut [u8]) {
        // SAFETY: both are that long, and no reference to a byte of this is ever made.
        unsafe {
            self.start().copy_to_nonoverlapping(into.as_mut_ptr(), into.len().min(self.0.len()))
        }
    }

    pub fn write(self, from: &[u8]) {
        // SAFETY: as above.
        unsafe {
            self.start().copy_from_nonoverlapping(from.as_ptr(), from.len().min(self.0.len()))
        }
    }

    pub fn zero(self) {
        // SAFETY: as above.
        unsafe { self.start().write_bytes(0, self.0.len()) }
    }

    fn index(self) -> Option<&'static AtomicU16> {
        let fits = self.0.len() >= 2 && self.start().cast::<u16>().is_aligned();
        // SAFETY: it is aligned, and that long.
        fits.then(|| unsafe { AtomicU16::from_ptr(self.start().cast()) })
    }

    /// Its first two bytes at once, before all that is read later.
    pub fn load(self) -> Option<u16> {
        self.index().map(|it| it.load(Acquire))
    }

    pub fn store(self, value: u16) -> Option<()> {
        self.index().map(|it| it.store(value, Release))
    }

    /// Makes it right for a guest whose caches are off.
    pub fn clean(self) {
        #[cfg(all(target_arch = "aarch64", target_os = "none"))]
        // SAFETY: these change no value that a program can see.
        unsafe {
            use core::arch::asm;
            let sizes: usize;
            asm!("mrs {}, ctr_el0", out(reg) sizes, options(nomem, nostack));
            for line in self.0.iter().step_by(4 << (sizes >> 16 & 0xf)) {
                asm!("dc civac, {}", in(reg) line, options(nostack));
            }
            asm!("dsb sy", options(nostack));
        }
    }
}

pub struct Machine {
    /// The version of the GIC whose CPU interface the guest has.
    pub gic: u8,
    /// What the system's image holds for it.
    pub payload: &'static [u8],
    pub memory: Shared,
}

impl Machine {
    /// A GICv2's CPU interface is put at the guest's address `interface`. `ENOMEM` if it found no RAM at boot, and
    /// `EINVAL` if this CPU can have no guest.
    pub fn open(interface: u64) -> Result<Self, Errno> {
        let gic = simple(Op::OpenMachine, [interface])?.value as u8;
        let spec = info().machine;
        // SAFETY: the core has mapped that much at each, for good, and nobody can write the payload.
        let (payload, memory) = unsafe {
            let payload = core::slice::from_raw_parts(
                PAYLOAD_ADDRESS as *const u8,
                spec.payload.len as usize,
            );
            (payload, Shared::at(MEMORY_ADDRESS, spec.memory))
        };
        Ok(Self { gic, payload, memory })
    }

    /// The domain's memory for DMA, as devmgr has described it. Nothing else may be using that.
    pub fn dma_memory(&self, address: u64, len: u64) -> Option<Shared> {
        let (used, spare) = crate::heap_usage();
        let heap_end = arch::area() + HEAP_OFFSET + (used + spare) as u64;
        let fits =
            address >= heap_end && address.checked_add(len)? == arch::area() + REGISTERS_OFFSET;
        // SAFETY: it lies past the heap, where nothing but that memory is ever mapped.
        fits.then(|| unsafe { Shared::at(address, len) })
    }

    pub fn vcpus(&self) -> impl Iterator<Item = &'static Vcpu> + use<> {
        // SAFETY: the core has mapped a page for each, and every field is an atomic.
        (0..info().machine.vcpus)
            .map(|nth| unsafe { &*((VCPUS_ADDRESS + nth * PAGE_SIZE as u64) as *const Vcpu) })
    }

    /// Puts whole chunks of memory at the guest's `address`.
    pub fn map_memory(&self, address: u64, memory: Shared) -> Result<(), Errno> {
        let mut done = 0;
        while done < memory.0.len() as u64 {
            done += simple(Op::MapGuest, [address + done, memory.start() as u64 + done])?.value;
        }
        Ok(())
    }

    /// Likewise a device's registers, but for the pages among them that the domain lacks.
    pub fn map_registers(&self, address: u64, own: Range<u64>) -> Result<(), Errno> {
        let is_inside =
            own.start >= arch::area() + REGISTERS_OFFSET && own.end <= arch::area() + AREA_SIZE;
        is_inside.then_some(()).ok_or(Errno::EINVAL)?;
        own.clone().step_by(PAGE_SIZE).try_for_each(|page| {
            let mapped = simple(Op::MapGuest, [address + page - own.start, page]).map(drop);
            mapped.or_else(|errno| if errno == Errno::EFAULT { Ok(()) } else { Err(errno) })
        })
    }
}

/// Makes the calling thread, which is the domain's own, that vCPU for a while.
pub fn run(vcpu: usize) -> Result<Exit, Errno> {
    let exits = [Exit::Trap, Exit::Attention, Exit::SystemError];
    simple(Op::RunVcpu, [vcpu as u64]).map(|reply| exits[reply.value as usize])
}

/// Makes a set of interrupts pending. Even an empty one has the vCPU look at its page again.
pub fn raise(vcpu: usize, interrupts: u64) {
    let _ = simple(Op::RaiseVirtual, [vcpu as u64, interrupts]);
}
