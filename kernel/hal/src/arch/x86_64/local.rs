//! The descriptor tables, and what each core's entry code finds through GS.

use core::arch::asm;
use core::mem::{MaybeUninit, offset_of};
use core::ops::Range;

use tessera_abi::layout::MAX_CPUS;
use x86_64::instructions::tables::{lgdt, lidt, load_tss};
use x86_64::registers::model_specific::{GsBase, KernelGsBase};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, DescriptorFlags, SegmentSelector};
use x86_64::structures::idt::Entry;
use x86_64::structures::tss::TaskStateSegment;
use x86_64::{PrivilegeLevel, VirtAddr};

use super::{interrupt, shield, trap};
use crate::Cpu;

// SYSCALL and SYSRET fix the selectors' order. Programs can read the user ones, so they are Linux's.
pub const KERNEL_CODE: u16 = 0x10;
pub const KERNEL_DATA: u16 = 0x18;
pub const USER_DATA: u16 = 0x2b;
pub const USER_CODE: u16 = 0x33;
const TASK: u16 = 0x40;
/// Its limit is the core's number, which the vDSO reads with LSL.
const CORE_NUMBER: u16 = 0x7b;

/// Every vector uses this entry of the interrupt stack table. The one before it is left unused.
const STACK_INDEX: usize = 1;

#[repr(C, align(4096))]
struct Descriptors {
    segments: [u64; CORE_NUMBER as usize / 8 + 1],
    task: TaskStateSegment,
}

#[repr(C)]
struct Local {
    descriptors: Descriptors,
    cpu: &'static Cpu,
    kernel_stack: u64,
    user_stack: u64,
    registers: u64,
    shield: u64,
    entry_offset: u64,
    core_entry_stack: u64,
    spare_stack: u64,
}

pub const CPU: usize = offset_of!(Local, cpu);
/// While a service or an application runs: the kernel stack, with the way back on top.
pub const KERNEL_STACK: usize = offset_of!(Local, kernel_stack);
/// Where SYSCALL's entry code puts the caller's stack pointer for a moment.
pub const USER_STACK: usize = offset_of!(Local, user_stack);
/// In user mode: the end of the application's `UserRegs`, or 0 for a service.
pub const REGISTERS: usize = offset_of!(Local, registers);
/// The loaded `Shield` plus the word at [`ENTRY_OFFSET`], which makes its upper half this core's stack.
pub const SHIELD: usize = offset_of!(Local, shield);
pub const ENTRY_OFFSET: usize = offset_of!(Local, entry_offset);
/// The stack that the next exception enters on, and what that is outside IC1.
pub const ENTRY_STACK: usize =
    offset_of!(Local, descriptors.task.interrupt_stack_table) + STACK_INDEX * 8;
pub const CORE_ENTRY_STACK: usize = offset_of!(Local, core_entry_stack);
/// A stack for a core that is between two threads: the rest of this structure's last page.
pub const SPARE_STACK: usize = offset_of!(Local, spare_stack);

static mut LOCALS: [MaybeUninit<Local>; MAX_CPUS] = [const { MaybeUninit::uninit() }; _];

#[repr(C, align(4096))]
struct Vectors([Entry<()>; interrupt::VECTORS]);

static mut VECTORS: MaybeUninit<Vectors> = MaybeUninit::uninit();

/// The pages that the CPU must be able to read whatever code is running.
pub fn descriptor_pages() -> impl Iterator<Item = Range<u64>> {
    let cores = (0..MAX_CPUS).map(|index| &raw const LOCALS as usize + index * size_of::<Local>());
    cores
        .map(|start| (start, size_of::<Descriptors>()))
        .chain([(&raw const VECTORS as usize, size_of::<Vectors>())])
        .map(|(start, len)| start as u64..(start + len) as u64)
}

fn vector(number: usize) -> Entry<()> {
    let mut entry = Entry::missing();
    // SAFETY: the stub handles this vector, and the stack is set before the table is loaded.
    let options = unsafe {
        let stub = VirtAddr::new(trap::stub(number));
        entry.set_handler_addr(stub).set_stack_index(STACK_INDEX as u16)
    };
    if number == trap::BREAKPOINT.into() {
        options.set_privilege_level(PrivilegeLevel::Ring3);
    }
    entry
}

fn pointer<T>(table: *const T, size: usize) -> DescriptorTablePointer {
    DescriptorTablePointer { limit: size as u16 - 1, base: VirtAddr::from_ptr(table) }
}

/// Gives the running core its tables, and makes it `cpu`.
///
/// # Safety
/// It must be called once for each `cpu`, and first for core 0.
pub unsafe fn set_up(cpu: &'static Cpu) {
    // SAFETY: the caller's promise.
    let place = unsafe { &mut *(&raw mut LOCALS).cast::<MaybeUninit<Local>>().add(cpu.index()) };
    let (base, core_entry_stack) = (VirtAddr::from_ptr(place), shield::core_entry_stack(cpu));
    let Descriptors { segments, task } = &mut place
        .write(Local {
            descriptors: Descriptors { segments: [0; _], task: TaskStateSegment::new() },
            cpu,
            kernel_stack: 0,
            user_stack: 0,
            registers: 0,
            shield: 0,
            entry_offset: shield::entry_offset(cpu) << 32,
            core_entry_stack,
            spare_stack: base.as_u64() + size_of::<Local>() as u64,
        })
        .descriptors;
    task.interrupt_stack_table[STACK_INDEX] = VirtAddr::new(core_entry_stack);
    // These are marked as accessed already, so the CPU never writes them.
    for (selector, flags) in [
        (KERNEL_CODE, DescriptorFlags::KERNEL_CODE64),
        (KERNEL_DATA, DescriptorFlags::KERNEL_DATA),
        (USER_DATA, DescriptorFlags::USER_DATA),
        (USER_CODE, DescriptorFlags::USER_CODE64),
    ] {
        segments[usize::from(selector / 8)] = flags.bits();
    }
    let limit = DescriptorFlags::LIMIT_0_15 | DescriptorFlags::LIMIT_16_19;
    let empty = DescriptorFlags::USER_DATA - limit - DescriptorFlags::GRANULARITY;
    segments[usize::from(CORE_NUMBER / 8)] = empty.bits() | cpu.index() as u64;
    // SAFETY: the tables are static, and boot code's selectors mean the same in them.
    unsafe {
        if let Descriptor::SystemSegment(low, high) = Descriptor::tss_segment_unchecked(task) {
            segments[usize::from(TASK / 8)..][..2].copy_from_slice(&[low, high]);
        }
        let vectors = (&raw mut VECTORS).cast::<[Entry<()>; interrupt::VECTORS]>();
        if cpu.index() == 0 {
            vectors.write(core::array::from_fn(vector));
        }
        lgdt(&pointer(segments, size_of_val(segments)));
        load_tss(SegmentSelector(TASK));
        lidt(&pointer(vectors, interrupt::VECTORS * size_of::<Entry<()>>()));
    }
    GsBase::write(base);
    KernelGsBase::write(VirtAddr::zero());
}

#[inline(always)]
pub(crate) fn current_cpu() -> &'static Cpu {
    let cpu: *const Cpu;
    // SAFETY: `set_up` put a static reference there.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) cpu, const CPU, options(nomem, nostack, preserves_flags));
        &*cpu
    }
}
