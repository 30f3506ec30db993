//! From the firmware's entry to the kernel's. Xen's `start_info.h` describes what the kernel is given.

use core::arch::global_asm;
use core::convert::Infallible;
use core::fmt::{self, Write};
use core::ops::Range;
use core::ptr;

use r_efi::efi::{self, Handle, MemoryDescriptor, Status, SystemTable};

const PAGE: u64 = 4096;
const MAX_REGIONS: usize = 1024;
const RAM: u32 = 1;
const RESERVED: u32 = 2;

/// xtask fills this in: how far past it the kernel's bytes lie, their length, their physical address, and the entry's.
#[unsafe(no_mangle)]
static mut TESSERA_KERNEL: [u64; 4] = [1; 4];

#[repr(C)]
#[derive(Clone, Copy)]
struct Region {
    start: u64,
    size: u64,
    kind: u32,
    _reserved: u32,
}

#[repr(C)]
struct Handover {
    /// An `hvm_start_info`.
    start: [u64; 7],
    regions: [Region; MAX_REGIONS],
    /// The firmware's own map. Allocating room for it would change it.
    map: [u64; 16 * 1024],
}

static mut HANDOVER: Handover = Handover {
    start: [0; _],
    regions: [Region { start: 0, size: 0, kind: 0, _reserved: 0 }; _],
    map: [0; _],
};

// It leaves long mode, and only then moves the kernel, since the firmware's stack and tables may be where that goes.
global_asm!(
    ".global tessera_enter",
    "tessera_enter:",
    "cli",
    "cld",
    "mov %ecx, %ebp",
    "mov %edx, %ecx",
    "mov %r8d, %ebx",
    "lea 3f(%rip), %rax",
    "push %rax",
    "pushw $23",
    "lgdt (%rsp)",
    "mov %cr4, %rax",
    "btr $17, %rax",
    "mov %rax, %cr4",
    "lea 2f(%rip), %rax",
    "push $8",
    "push %rax",
    "lretq",
    ".code32",
    "2: mov $16, %eax",
    "mov %eax, %ds",
    "mov %eax, %es",
    "mov %eax, %ss",
    "mov %cr0, %eax",
    "btr $31, %eax",
    "mov %eax, %cr0",
    "rep movsb",
    "jmp *%ebp",
    ".code64",
    ".balign 8",
    "3: .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff",
    options(att_syntax),
);

unsafe extern "sysv64" {
    /// All of its addresses, and its own, must be below 4 GiB.
    fn tessera_enter(to: u64, from: u64, len: u64, entry: u64, start: u64) -> !;
}

struct Screen<'a>(&'a SystemTable);

impl Write for Screen<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for unit in text.encode_utf16() {
            // SAFETY: boot services still run, and the string ends with a zero.
            unsafe { ((*self.0.con_out).output_string)(self.0.con_out, [unit, 0].as_mut_ptr()) };
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "efiapi" fn _start(image: Handle, system: &SystemTable) -> Status {
    let _ = write!(Screen(system), "tessera: loading from UEFI\r\n");
    let handover = &raw mut HANDOVER;
    // SAFETY: the firmware comes here once.
    let Err(reason) = load(image, system, unsafe { &mut *handover });
    let _ = write!(Screen(system), "tessera: cannot start: {reason}\r\n");
    Status::LOAD_ERROR
}

fn load(
    image: Handle,
    system: &SystemTable,
    handover: &mut Handover,
) -> Result<Infallible, &'static str> {
    let description = &raw const TESSERA_KERNEL;
    // SAFETY: nothing writes it. The compiler must not assume the values that it was linked with.
    let [offset, len, address, entry] = unsafe { description.read_volatile() };
    let (source, place) = (description as u64 + offset, address..address + len);
    if source + len > 1 << 32 || (_start as *const () as u64) < place.end {
        return Err("the firmware has put the loader above 4 GiB, or where the kernel goes");
    }
    // SAFETY: the firmware's table has this many entries.
    let tables = unsafe {
        &*ptr::slice_from_raw_parts(system.configuration_table, system.number_of_table_entries)
    };
    let acpi = tables
        .iter()
        .find(|it| it.vendor_guid == efi::ACPI_20_TABLE_GUID)
        .ok_or("the firmware has no ACPI 2.0")?;

    // A timer may change the map in between.
    for _ in 0..8 {
        let (key, regions) = handover.read_map(system)?;
        if !regions.iter().any(|it| it.kind == RAM && contains(it, &place)) {
            return Err(
                "the firmware keeps some of the RAM from 2 MiB up, where the kernel goes; under OVMF, turn S3 off",
            );
        }
        let (first, count) = (regions.as_ptr() as u64, regions.len() as u64);
        handover.start = [1 << 32 | 0x336e_c578, 0, 0, 0, acpi.vendor_table as u64, first, count];
        // SAFETY: boot services still run, and after them nothing of the firmware's is used.
        unsafe {
            if ((*system.boot_services).exit_boot_services)(image, key) == Status::SUCCESS {
                tessera_enter(address, source, len, entry, handover.start.as_ptr() as u64);
            }
        }
    }
    Err("the firmware does not let go")
}

fn contains(region: &Region, range: &Range<u64>) -> bool {
    region.start <= range.start && range.end <= region.start + region.size
}

impl Handover {
    /// Returns the map's key, and its regions in order, with neighbours of one kind joined.
    fn read_map(&mut self, system: &SystemTable) -> Result<(usize, &[Region]), &'static str> {
        let (mut size, mut key, mut stride, mut version) = (size_of_val(&self.map), 0, 0, 0);
        let map = self.map.as_mut_ptr().cast::<MemoryDescriptor>();
        // SAFETY: there is that much room.
        let status = unsafe {
            ((*system.boot_services).get_memory_map)(
                &mut size,
                map,
                &mut key,
                &mut stride,
                &mut version,
            )
        };
        let regions = size.checked_div(stride).filter(|_| status == Status::SUCCESS);
        let regions = regions
            .and_then(|count| self.regions.get_mut(..count))
            .ok_or("the firmware's memory map is too long")?;
        for (index, region) in regions.iter_mut().enumerate() {
            // SAFETY: the firmware has written this many, so far apart.
            let it = unsafe { map.byte_add(index * stride).read_unaligned() };
            let is_ram = matches!(
                it.r#type,
                efi::LOADER_CODE..=efi::BOOT_SERVICES_DATA | efi::CONVENTIONAL_MEMORY
            );
            (region.start, region.size) = (it.physical_start, it.number_of_pages * PAGE);
            region.kind = if is_ram { RAM } else { RESERVED };
        }
        regions.sort_unstable_by_key(|it| it.start);
        let mut count = 0;
        for index in 0..regions.len() {
            let next = regions[index];
            match regions[..count].last_mut() {
                Some(last) if last.kind == next.kind && last.start + last.size == next.start => {
                    last.size += next.size
                }
                _ => (regions[count], count) = (next, count + 1),
            }
        }
        Ok((key, &regions[..count]))
    }
}
