//! Applications' x87, SSE and AVX registers, as XSAVE stores them (SDM volume 1, chapter 13).

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use x86_64::registers::xcontrol::{XCr0, XCr0Flags};

use super::processor::Feature;

/// Offsets in the area.
const X87_CONTROL: usize = 0;
const MXCSR: usize = 24;
const MXCSR_MASK: usize = 28;
const HEADER: usize = 512;
const HEADER_SIZE: usize = 64;

/// The bits that the header and MXCSR may have set.
static COMPONENTS: AtomicU64 = AtomicU64::new(0);
static MXCSR_BITS: AtomicU32 = AtomicU32::new(0);

#[repr(C, align(64))]
#[derive(Clone, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
pub struct FpState {
    /// In the standard form, up to the end of the AVX component.
    pub area: [u8; 832],
}

impl Default for FpState {
    /// As a program starts: zeros, with every exception masked.
    #[inline]
    fn default() -> Self {
        let mut area = [0; _];
        area[X87_CONTROL..][..2].copy_from_slice(&0x37fu16.to_le_bytes());
        area[MXCSR..][..2].copy_from_slice(&0x1f80u16.to_le_bytes());
        Self { area }
    }
}

impl FpState {
    #[inline]
    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.area.as_chunks().0[offset / 4])
    }

    /// Whether the CPU would load it.
    #[inline]
    pub fn is_valid(&self) -> bool {
        let header = self.area[HEADER..][..HEADER_SIZE].as_chunks().0;
        let mut words = header.iter().map(|&word| u64::from_le_bytes(word));
        let unknown = words.next().unwrap_or(0) & !COMPONENTS.load(Relaxed);
        words.fold(unknown, |reserved, word| reserved | word) == 0
            && self.word(MXCSR) & !MXCSR_BITS.load(Relaxed) == 0
    }

    /// Takes in the calling thread's registers. A valid state stays valid.
    #[inline]
    pub(super) fn store(&mut self) {
        // SAFETY: the area is aligned, and large enough for what XCR0 enables.
        unsafe {
            asm!("xsave64 [{}]", in(reg) self, in("eax") -1, in("edx") -1, options(nostack, preserves_flags));
        }
    }

    /// # Safety
    /// It must be [valid](Self::is_valid).
    #[inline]
    pub(super) unsafe fn load(&self) {
        // SAFETY: the caller's promise. Nothing in the kernel keeps values in these registers.
        unsafe {
            asm!("xrstor64 [{}]", in(reg) self, in("eax") -1, in("edx") -1, options(nostack, readonly, preserves_flags));
        }
    }
}

pub fn set_up_core() {
    let mut components = XCr0Flags::X87 | XCr0Flags::SSE;
    components.set(XCr0Flags::AVX, Feature::AVX.is_present());
    // SAFETY: the CPU has these.
    unsafe { XCr0::write_raw(components.bits()) };
    COMPONENTS.store(components.bits(), Relaxed);
    MXCSR_BITS.store(save_fp().word(MXCSR_MASK), Relaxed);
}

/// The calling thread's registers.
#[inline]
pub fn save_fp() -> FpState {
    // XSAVE leaves gaps, which must not show what was on the stack.
    let mut state = FpState { area: [0; _] };
    state.store();
    state
}

/// Loads the default in place of a state that is not [valid](FpState::is_valid).
#[inline]
pub fn load_fp(state: &FpState) {
    #[cold]
    fn load_default() {
        // SAFETY: the default is valid.
        unsafe { FpState::default().load() }
    }
    // SAFETY: it has been checked.
    if state.is_valid() { unsafe { state.load() } } else { load_default() }
}
