//! Bringing a PC up and down. The loader gives its memory map, and ACPI the rest.

use core::arch::global_asm;
use core::sync::atomic::Ordering::Relaxed;

use spin::Once;
use tessera_abi::Access;
use tessera_abi::bundle::{FLAG_HOSTED, PANIC_PREFIX};
use tessera_abi::layout::MAX_CPUS;
use x86_64::structures::gdt::DescriptorFlags;

use super::firmware::Firmware;
use super::port::Port;
use super::pvh::StartInfo;
use super::shield::{self, Key};
use super::{apic, clock, interrupt, io_apic, local, mmu, processor, secondary, tables, uart};
use crate::cpu::{CPU_COUNT, CPUS};
use crate::device::keep_description;
use crate::kernel::tessera_boot;
use crate::physical::CORE_AREA;
use crate::ram::{Image, overlap};
use crate::{Machine, Shield, cpu_count};

// This syntax, because the other cannot spell the far jumps.
global_asm!(
    include_str!("boot.S"),
    TO_PHYSICAL = const CORE_AREA.wrapping_neg(),
    KERNEL_CODE = const local::KERNEL_CODE,
    KERNEL_DATA = const local::KERNEL_DATA,
    CODE_32 = const DescriptorFlags::KERNEL_CODE32.bits(),
    CODE_64 = const DescriptorFlags::KERNEL_CODE64.bits(),
    DATA = const DescriptorFlags::KERNEL_DATA.bits(),
    CR0 = const processor::CR0,
    CR4 = const processor::CR4,
    EFER = const processor::EFER,
    SECONDARY_STACK = sym secondary::STACK,
    first_core_main = sym first_core_main,
    secondary_main = sym secondary::main,
    options(att_syntax),
);

static FIRMWARE: Once<Firmware> = Once::new();

pub fn firmware() -> &'static Firmware {
    FIRMWARE.wait()
}

/// `start` lies in the identity map.
extern "C" fn first_core_main(start: *const StartInfo) -> ! {
    let (cpu, image) = (&CPUS[0], Image::locate(0));
    // SAFETY: this is the first core, just out of boot code, and the loader passed `start`.
    let (start, firmware) = unsafe {
        local::set_up(cpu);
        uart::set_up();
        if image.header.flags & FLAG_HOSTED == 0 {
            say(["tessera: booting\r\n"]);
        }
        map_kernel(&image);
        (*start).check();
        (&*start, FIRMWARE.call_once(|| Firmware::read((*start).rsdp)))
    };
    if let Some(feature) = processor::missing_feature() {
        refuse_processor(feature, &image);
    }

    for region in start.regions(true) {
        image.add_ram(region, |chunk| start.regions(false).any(|range| overlap(&range, chunk)));
    }
    let limit =
        if image.header.cpu_limit == 0 { MAX_CPUS } else { image.header.cpu_limit as usize };
    CPU_COUNT.store(limit.min(1 + firmware.secondaries.iter().flatten().count()), Relaxed);
    if cpu_count() > 1 {
        let wanted = secondary::TRAMPOLINE;
        let is_ram =
            start.regions(true).any(|ram| ram.start <= wanted.start && wanted.end <= ram.end);
        assert!(is_ram, "there is no RAM at {:#x} for other cores to start in", wanted.start);
        // SAFETY: it is RAM, and what the loader may have put there has been read.
        unsafe { secondary::install_trampoline() };
    }
    // The first allocation. What the loader has left in RAM is not read after it.
    // SAFETY: the table was found there, and the identity map is still loaded.
    let table = |(address, len)| unsafe { core::slice::from_raw_parts(address as *const u8, len) };
    keep_description(firmware.pci.map(|place| place.map_or(&[][..], table)).concat());
    cpu.load_root(mmu::empty_root());

    // Under `-icount`, QEMU 10.0 aborts when an x2APIC's timer is read, so that mode comes later.
    apic::set_up_core(interrupt::SPURIOUS, false);
    clock::calibrate(firmware.timer);
    processor::set_up(cpu);
    io_apic::silence_8259s();
    io_apic::route(uart::IRQ, false).expect("ACPI lists no I/O APIC");
    tessera_boot(Machine {
        bundle: image.bundle,
        root: image.root_frames(),
        tick_scale: clock::tick_scale(),
        seed: processor::random_seed(),
        processor: core::arch::x86_64::__cpuid(1).eax.into(),
    })
}

/// Gives each part of the image its own rights.
///
/// # Safety
/// No other core may have started.
unsafe fn map_kernel(image: &Image) {
    unsafe extern "C" {
        static __text_start: u8;
        static __text_end: u8;
        static __rodata_end: u8;
    }
    let [text, constants, data] =
        [&raw const __text_start, &raw const __text_end, &raw const __rodata_end]
            .map(|at| at as u64);
    let bundle = image.bundle.as_ptr_range();
    let (bundle, end) = (bundle.start as u64, bundle.end as u64);
    // SAFETY: the caller's promise, and the first four parts are the whole image.
    unsafe {
        mmu::map_image(text..constants, Access::EXECUTE, Key::CORE);
        mmu::map_image(constants..data, Access::READ, Key::CORE);
        mmu::map_image(data..bundle, Access::WRITE, Key::CORE);
        mmu::map_image(bundle..end, Access::READ, Key::CORE);
        let descriptors = local::descriptor_pages().map(|pages| (pages, Key::DESCRIPTORS));
        let tables = mmu::first_tables().map(|pages| (pages, tables::key()));
        for (pages, key) in descriptors.chain(shield::entry_pages()).chain(tables) {
            mmu::map_image(pages, Access::WRITE, key);
        }
        mmu::install_kernel_half();
    }
}

/// The tables have been behind their key from the start.
pub fn seal() -> Result<(), &'static str> {
    if cfg!(feature = "monitor") && !Shield::supported() {
        Err("this CPU lacks PKS")
    } else {
        Ok(())
    }
}

fn say<const N: usize>(parts: [&str; N]) {
    for byte in parts.into_iter().flat_map(str::bytes) {
        while !uart::try_write(byte) {
            processor::relax();
        }
    }
}

/// Reads as a panic, but a real one needs SMAP for its backtrace.
fn refuse_processor(lacks: &str, image: &Image) -> ! {
    say(["\r\n", PANIC_PREFIX, ": this CPU lacks ", lacks, "\r\n"]);
    if image.header.flags & FLAG_HOSTED != 0 { power_off(false) } else { processor::halt() }
}

/// Powers the machine off, or restarts it.
pub fn power_off(restart: bool) -> ! {
    const SLEEP_TYPE_SHIFT: u32 = 10;
    const SLEEP: u16 = 1 << 13;
    // SAFETY: a PC's chipset has its reset control there.
    const CHIPSET_RESET: (Port, u8) = (unsafe { Port::new(0xcf9) }, 6);
    uart::drain();
    if restart {
        let (port, value) = FIRMWARE.get().and_then(|found| found.reset).unwrap_or(CHIPSET_RESET);
        port.write(value);
    } else {
        for (control, kind) in FIRMWARE.get().into_iter().flat_map(|found| found.power).flatten() {
            let kept = control.read::<u16>() & !(7 << SLEEP_TYPE_SHIFT);
            control.write(kept | u16::from(kind & 7) << SLEEP_TYPE_SHIFT | SLEEP);
        }
    }
    processor::halt()
}
