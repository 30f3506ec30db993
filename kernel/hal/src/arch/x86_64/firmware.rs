//! What ACPI's tables say about the board. No AML is run.

use core::ptr::NonNull;

use acpi::address::{AddressSpace, GenericAddress};
use acpi::fadt::Fadt;
use acpi::madt::{Madt, MadtEntry};
use acpi::mcfg::Mcfg;
use acpi::sdt::{SdtHeader, Signature};
use acpi::{AcpiError, AcpiHandler, AcpiResult, AcpiTable, AcpiTables, PhysicalMapping};
use tessera_abi::layout::MAX_CPUS;

use super::port::Port;
use super::{io_apic, processor};

pub struct Firmware {
    /// The APIC ids of the cores other than the first.
    pub secondaries: [Option<u32>; MAX_CPUS - 1],
    /// By ISA interrupt.
    pub lines: [Option<Line>; io_apic::LINES],
    /// The power-management timer.
    pub timer: Port,
    /// The registers that cut the power, each with its sleep type.
    pub power: [Option<(Port, u8)>; 2],
    pub reset: Option<(Port, u8)>,
    /// The physical address and length of the tables that say where PCI's configuration space is, and
    /// where its IOMMUs are.
    pub pci: [Option<(usize, usize)>; 2],
}

#[repr(transparent)]
struct Dmar(SdtHeader);

// SAFETY: it is only the header, which every table starts with.
unsafe impl AcpiTable for Dmar {
    const SIGNATURE: Signature = Signature::DMAR;

    fn header(&self) -> &SdtHeader {
        &self.0
    }

    /// Its reader checks the rest: a damaged table must not pass for a machine with no IOMMU.
    fn validate(&self) -> AcpiResult<()> {
        let is_named = { self.0.signature } == Self::SIGNATURE;
        is_named.then_some(()).ok_or(AcpiError::SdtInvalidSignature(Self::SIGNATURE))
    }
}

fn place<T: AcpiTable>(tables: &AcpiTables<IdentityMap>) -> Option<(usize, usize)> {
    tables.find_table::<T>().ok().map(|table| (table.physical_start(), table.region_length()))
}

/// An input of an I/O APIC.
#[derive(Clone, Copy)]
pub struct Line {
    pub controller: u64,
    pub pin: u32,
    pub active_low: bool,
    pub level_triggered: bool,
}

#[derive(Clone)]
struct IdentityMap;

impl AcpiHandler for IdentityMap {
    unsafe fn map_physical_region<T>(&self, at: usize, size: usize) -> PhysicalMapping<Self, T> {
        let start = NonNull::new(at as *mut T).filter(|_| at.saturating_add(size) <= 4 << 30);
        let start = start.expect("an ACPI table lies outside the first 4 GiB");
        // SAFETY: the promise made to `Firmware::read`.
        unsafe { PhysicalMapping::new(at, start, size, size, Self) }
    }

    fn unmap_physical_region<T>(_: &PhysicalMapping<Self, T>) {}
}

impl Firmware {
    /// # Safety
    /// `rsdp` must come from the loader, and boot code's identity map must be loaded.
    pub unsafe fn read(rsdp: u64) -> Self {
        // SAFETY: the caller's promise.
        let tables = unsafe { AcpiTables::from_rsdp(IdentityMap, rsdp as usize) }
            .expect("the loader passed no ACPI tables");
        let madt = tables.find_table::<Madt>().expect("ACPI has no MADT");
        let fadt = tables.find_table::<Fadt>().expect("ACPI has no FADT");
        let sleep_types = tables.dsdt().ok().and_then(|dsdt| {
            // SAFETY: the table has just been found there.
            soft_off(unsafe { core::slice::from_raw_parts(dsdt.address as _, dsdt.length as _) })
        });
        let controls = [fadt.pm1a_control_block().ok(), fadt.pm1b_control_block().ok().flatten()];
        let mut others = madt.get().entries().filter_map(secondary);
        Self {
            secondaries: core::array::from_fn(|_| others.next()),
            lines: core::array::from_fn(|irq| isa_line(|| madt.get().entries(), irq as u8)),
            timer: port(fadt.pm_timer_block().ok().flatten()).expect("ACPI lists no timer"),
            power: [0, 1].map(|block| Some((port(controls[block])?, sleep_types?[block]))),
            reset: port(fadt.reset_register().ok())
                .filter(|_| { fadt.flags }.supports_system_reset_via_fadt())
                .map(|port| (port, fadt.reset_value)),
            pci: [place::<Mcfg>(&tables), place::<Dmar>(&tables)],
        }
    }
}

fn port(register: Option<GenericAddress>) -> Option<Port> {
    let register = register.filter(|register| register.address_space == AddressSpace::SystemIo)?;
    // SAFETY: firmware says that the register is there.
    u16::try_from(register.address).ok().map(|number| unsafe { Port::new(number) })
}

fn secondary(entry: MadtEntry) -> Option<u32> {
    const ENABLED: u32 = 1;
    let (id, flags) = match entry {
        MadtEntry::LocalApic(core) => (core.apic_id.into(), core.flags),
        MadtEntry::LocalX2Apic(core) => (core.x2apic_id, core.flags),
        _ => return None,
    };
    (flags & ENABLED != 0 && id != processor::apic_id()).then_some(id)
}

/// An ISA interrupt is a rising edge on the input of the same number, unless the MADT overrides it.
fn isa_line<'a, I: Iterator<Item = MadtEntry<'a>>>(
    entries: impl Fn() -> I,
    irq: u8,
) -> Option<Line> {
    let moved = entries().find_map(|entry| match entry {
        MadtEntry::InterruptSourceOverride(to) if to.irq == irq => {
            Some((to.global_system_interrupt, to.flags))
        }
        _ => None,
    });
    let (input, flags) = moved.unwrap_or((irq.into(), 0));
    let lines = entries().filter_map(|entry| match entry {
        MadtEntry::IoApic(controller) => Some(Line {
            controller: controller.io_apic_address.into(),
            pin: input.checked_sub(controller.global_system_interrupt_base)?,
            active_low: flags & 3 == 3,
            level_triggered: flags >> 2 & 3 == 3,
        }),
        _ => None,
    });
    lines.min_by_key(|line| line.pin)
}

/// The first two numbers of the package `\_S5`, if they are constants (ACPI 6.5, 7.4.2 and 20.2).
fn soft_off(aml: &[u8]) -> Option<[u8; 2]> {
    const NAME_AND_PACKAGE: &[u8] = b"_S5_\x12";
    const BYTE_PREFIX: u8 = 0x0a;
    let at = aml.windows(NAME_AND_PACKAGE.len()).position(|bytes| bytes == NAME_AND_PACKAGE)?;
    let package = &aml[at + NAME_AND_PACKAGE.len()..];
    // Its length takes one to four bytes, and its count one.
    let mut elements = package.iter().copied().skip(usize::from(package.first()? >> 6) + 2);
    let mut number = || match elements.next()? {
        BYTE_PREFIX => elements.next(),
        constant => (constant <= 1).then_some(constant),
    };
    Some([number()?, number()?])
}
