//! Bringing a board up and down. Everything about it comes from the device tree.

use alloc::vec;
use alloc::vec::Vec;
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use dtoolkit::Node;
use dtoolkit::fdt::Fdt;
use spin::Once;
use tessera_abi::bundle::{self, Header};
use tessera_abi::layout::{CHUNK_SIZE, MAX_CPUS};
use tessera_abi::{Access, Frame};

use super::device::Receiver;
use super::devices::{self, bytes, children, number, regions};
use super::its::Its;
use super::secure::{self, State};
use super::{gic, mmu, pl011, processor, seal, shield};
use crate::cpu::{CPU_COUNT, CPUS};
use crate::device::keep_description;
use crate::kernel::{tessera_boot, tessera_secondary};
use crate::paging::{self, Owner};
use crate::physical::{CORE_AREA, EARLY_SPAN, IMAGE, Registers};
use crate::ram::{self, Image, overlap};
use crate::{Cpu, IS_SECURE, Machine, Pte, Shield, cpu_count};

const CHUNK: u64 = CHUNK_SIZE as u64;
/// The image lies this far past a 2 MiB boundary, as a Raspberry Pi's firmware loads it.
const LOAD_OFFSET: u64 = IMAGE - CORE_AREA;
/// For a core to start. Under emulation the host may be busy.
const PATIENCE_SECONDS: u64 = 60;
const IDLE_STACK_SIZE: usize = 16 << 10;

const fn attributes(access: Access) -> u64 {
    Pte::kernel(Frame(0), access, Owner::CORE).0
}

global_asm!(
    include_str!("boot.S"),
    ".if {SECURE}",
    include_str!("secure.S"),
    ".endif",
    SECURE = const IS_SECURE as u8,
    RETURN = const secure::RETURN,
    STATE = sym secure::STATE,
    ROOT = const offset_of!(State, root),
    STACK = const offset_of!(State, stack),
    COUNTER_CONTROL = const offset_of!(State, counter_control),
    NEXT = const offset_of!(State, next),
    SERVING = const offset_of!(State, serving),
    CPUS = sym CPUS,
    LOAD_OFFSET = const LOAD_OFFSET,
    CORE_AREA = const CORE_AREA,
    EARLY_TABLES = const EARLY_SPAN / CHUNK,
    BUNDLE_LEN = const offset_of!(Header, len),
    EARLY_UART = const offset_of!(Header, early_uart),
    TEXT = const attributes(Access::EXECUTE),
    RODATA = const attributes(Access::READ),
    DATA = const attributes(Access::WRITE),
    IDENTITY = const Pte(attributes(Access::EXECUTE)).into_block().0,
    MAIR = const mmu::MAIR,
    TCR = const mmu::TCR,
    SCTLR = const mmu::SCTLR,
    SCTLR_OFF = const mmu::SCTLR_OFF,
    MONITOR = const cfg!(feature = "monitor") as u8,
    KERNEL_TOP = sym mmu::KERNEL_TOP,
    CORE_BLOCKS = sym paging::CORE_BLOCKS,
    SECONDARY_STACK = sym SECONDARY_STACK,
    first_core_main = sym first_core_main,
    secondary_main = sym secondary_main,
);

unsafe extern "C" {
    fn tessera_secondary_entry();
    fn tessera_park();
}

/// How firmware takes PSCI calls.
#[derive(Clone, Copy)]
enum Psci {
    Hypervisor,
    SecureMonitor,
}

impl Psci {
    const CPU_ON: u64 = 0xc400_0003;
    const SYSTEM_OFF: u64 = 0x8400_0008;
    const SYSTEM_RESET: u64 = 0x8400_0009;

    fn call(self, mut function: u64, first: u64, second: u64) -> u64 {
        // SAFETY: the device tree says that firmware answers there, by the SMC calling convention.
        unsafe {
            match self {
                Self::Hypervisor => {
                    asm!("hvc #0", inout("x0") function, in("x1") first, in("x2") second, clobber_abi("C"))
                }
                Self::SecureMonitor => {
                    asm!(".inst 0xd4000003", inout("x0") function, in("x1") first, in("x2") second, clobber_abi("C"))
                }
            }
        }
        function
    }
}

#[derive(Clone, Copy)]
struct Secondary {
    affinity: u64,
    /// The word that it spins on in firmware, if it does not start by PSCI.
    release: Option<Registers>,
}

struct Board {
    psci: Option<Psci>,
    /// The BCM2711's power management block.
    watchdog: Option<Registers>,
    secondaries: [Option<Secondary>; MAX_CPUS - 1],
    shielded: bool,
}

static BOARD: Once<Board> = Once::new();
static SECONDARY_STACK: AtomicU64 = AtomicU64::new(0);
static STARTED: AtomicUsize = AtomicUsize::new(1);

fn map_registers(device: &devices::Device, index: usize, most: u64) -> (Registers, u64) {
    let range = device.registers(index).expect("a device in the tree has no registers");
    let len = (range.end - range.start).min(most);
    // SAFETY: the device tree says that the device is there.
    (unsafe { Registers::map(range.start, len) }, len)
}

/// Maps the device tree, which is at most 2 MiB long, past the early tables; or unmaps it.
fn map_tree(physical: Option<u64>) -> *const u8 {
    for offset in [0, CHUNK] {
        let block = physical.map(|tree| {
            Pte::kernel(Frame::containing(tree / CHUNK * CHUNK + offset), Access::READ, Owner::CORE)
        });
        paging::set_core_block(
            CORE_AREA + EARLY_SPAN + offset,
            block.map_or(Pte::EMPTY, Pte::into_block),
        );
    }
    mmu::flush_kernel();
    (CORE_AREA + EARLY_SPAN + physical.unwrap_or(0) % CHUNK) as *const u8
}

extern "C" fn first_core_main(tree_address: u64, base: u64, entry_level: u64) -> ! {
    let image = Image::locate(base);
    if IS_SECURE {
        secure::start(&image, base + LOAD_OFFSET);
    }
    seal::note_entry_level(entry_level);
    processor::set_up(&CPUS[0]);
    if image.header.early_uart != 0 {
        // SAFETY: xtask knows the board.
        pl011::use_early(unsafe { Registers::map(image.header.early_uart, 0x1000) });
    }
    assert!(tree_address != 0, "the loader passed no device tree");
    // SAFETY: the loader passes a device tree there, and its header is checked.
    let tree = unsafe { Fdt::from_raw(map_tree(Some(tree_address))) }
        .expect("the loader passed no device tree");

    set_up_devices(tree);
    add_ram(tree, &image);
    // After a large image, the tree is in the very chunk that the heap would take first.
    let held = [0, tree.data().len() as u64 - 1].map(|at| ram::take_at(tree_address + at));
    let domains = image.header.domains.of::<bundle::Domain>(image.bundle).unwrap_or_default();
    let board = BOARD.call_once(|| Board {
        psci: tree.find_node("/psci").map(|node| match bytes(node, "method") {
            b"hvc\0" => Psci::Hypervisor,
            _ => Psci::SecureMonitor,
        }),
        watchdog: devices::find(tree, &["brcm,bcm2835-pm-wdt"])
            .map(|device| map_registers(&device, 0, 0x100).0),
        secondaries: find_secondaries(tree),
        shielded: Shield::supported() && domains.iter().any(|domain| domain.class == 1),
    });
    let limit =
        if image.header.cpu_limit == 0 { MAX_CPUS } else { image.header.cpu_limit as usize };
    CPU_COUNT.store(limit.min(1 + board.secondaries.iter().flatten().count()), Relaxed);
    if board.shielded {
        shield::enable(&CPUS[0]);
    }

    let mut seed = processor::random_seed();
    let offered = tree.find_node("/chosen").map(|chosen| bytes(chosen, "rng-seed"));
    (0..).zip(offered.unwrap_or_default()).for_each(|(at, byte)| seed[at % 32] ^= byte);
    keep_description(trimmed(tree.data()));
    map_tree(None);
    held.into_iter().flatten().for_each(ram::give_back);
    tessera_boot(Machine {
        bundle: image.bundle,
        root: image.root_frames(),
        tick_scale: processor::tick_scale(),
        seed,
        processor: read_register!("midr_el1"),
    })
}

/// A copy of the tree without the free space at its end, of which QEMU leaves a megabyte.
fn trimmed(tree: &[u8]) -> Vec<u8> {
    let field = |index: usize| u32::from_be_bytes(tree.as_chunks().0[index]);
    // The ends of the structure and of the strings (Devicetree Specification, 5.2).
    let len = (field(2) + field(9)).max(field(3) + field(8));
    let mut copy = tree[..len as usize].to_vec();
    copy[4..8].copy_from_slice(&len.to_be_bytes());
    copy
}

fn set_up_devices(tree: Fdt) {
    let uart = devices::find(tree, &["arm,pl011"]).expect("the board has no PL011");
    // A Pi's UART clock is not a fixed one in the tree; its firmware sets 48 MHz.
    let clock = uart.clock(tree).unwrap_or(48_000_000);
    if let Some(gpio) = devices::find(tree, &["brcm,bcm2711-gpio"]) {
        route_pi_uart(map_registers(&gpio, 0, 0x100).0);
    }
    pl011::set_up(map_registers(&uart, 0, 0x1000).0, clock);

    let (controller, version) = if let Some(controller) = devices::find(tree, &["arm,gic-v3"]) {
        let (redistributors, len) =
            map_registers(&controller, 1, MAX_CPUS as u64 * gic::REDISTRIBUTOR_SIZE);
        (controller, gic::Version::Three { redistributors, len })
    } else {
        let controller = devices::find(tree, &["arm,gic-400", "arm,cortex-a15-gic"])
            .expect("the board has no GIC");
        if let Some(for_guests) = controller.registers(3).filter(|_| crate::HAS_GUESTS) {
            let control = map_registers(&controller, 2, 0x1000).0;
            super::guest::OLDER.call_once(|| (control, Frame::containing(for_guests.start)));
        }
        (controller, gic::Version::Two { interface: map_registers(&controller, 1, 0x1000).0 })
    };
    gic::set_up(
        map_registers(&controller, 0, 0x1_0000).0,
        version,
        uart.interrupt().expect("the UART has no interrupt"),
    );
    let child = |name| {
        let range = controller.child(name)?.registers(0)?;
        // SAFETY: the device tree says that the device is there.
        Some((unsafe { Registers::map(range.start, range.end - range.start) }, range.start))
    };
    if let Some((registers, physical)) = child("arm,gic-v2m-frame") {
        Receiver::frame(registers, physical).install();
    } else if let Some((registers, physical)) = child("arm,gic-v3-its")
        && let Some(((own, offset), all)) = gic::redistributor().zip(controller.registers(1))
    {
        Receiver::Translator(Its::new(registers, physical, (own, all.start + offset))).install();
    }
}

/// Puts the PL011 on header pins 14 and 15, and takes it off pins 32 and 33, where firmware leaves
/// it for Bluetooth (BCM2711 ARM Peripherals, section 5.3).
fn route_pi_uart(gpio: Registers) {
    const INPUT: u32 = 0;
    const ALT0: u32 = 4;
    for (pin, function) in [(32, INPUT), (33, INPUT), (14, ALT0), (15, ALT0)] {
        let (register, shift) = (pin / 10 * 4, pin % 10 * 3);
        gpio.write(register, gpio.read::<u32>(register) & !(7 << shift) | function << shift);
    }
}

fn add_ram(tree: Fdt, image: &Image) {
    let listed =
        tree.memory_reservations().map(|entry| entry.address()..entry.address() + entry.size());
    let nodes = children(tree, "/reserved-memory").flat_map(regions);
    let mut reserved = [const { 0..0 }; 32];
    for (index, range) in listed.chain(nodes).enumerate() {
        *reserved.get_mut(index).expect("the device tree reserves too many ranges") = range;
    }
    let banks = tree.root().children().filter(|node| node.name_without_address() == "memory");
    for region in banks.flat_map(regions) {
        image.add_ram(region, |chunk| reserved.iter().any(|range| overlap(range, chunk)));
    }
}

fn find_secondaries(tree: Fdt) -> [Option<Secondary>; MAX_CPUS - 1] {
    let nodes = children(tree, "/cpus").filter(|node| node.name_without_address() == "cpu");
    let mut others = nodes.filter_map(|node| {
        let affinity = number(node, "reg").filter(|&id| id != processor::affinity())?;
        // SAFETY: the device tree gives this word to the kernel. The core that reads it has no caches on.
        let release =
            number(node, "cpu-release-addr").map(|word| unsafe { Registers::map(word, 8) });
        Some(Secondary { affinity, release })
    });
    core::array::from_fn(|_| others.next())
}

/// Starts the other cores one by one. Each calls [`Kernel::secondary`](crate::Kernel::secondary).
pub fn start_secondaries() {
    if IS_SECURE {
        return;
    }
    let board = BOARD.wait();
    let physical = |code: unsafe extern "C" fn()| mmu::physical(code as usize as u64);
    for (index, secondary) in (1..).zip(board.secondaries.iter().flatten()) {
        let wanted = index < cpu_count();
        if wanted {
            SECONDARY_STACK.store(
                vec![0u128; IDLE_STACK_SIZE / 16].leak().as_mut_ptr_range().end as u64,
                Release,
            );
        }
        let entry = physical(if wanted { tessera_secondary_entry } else { tessera_park });
        execute!("dsb sy");
        if let Some(release) = secondary.release {
            release.write(0, entry);
            execute!("dsb sy", "sev");
        } else if wanted {
            let status = board.psci.map(|psci| psci.call(Psci::CPU_ON, secondary.affinity, entry));
            assert_eq!(status, Some(0), "firmware did not start core {index}");
        }
        let deadline = processor::ticks() + PATIENCE_SECONDS * read_register!("cntfrq_el0");
        while wanted && STARTED.load(Acquire) <= index {
            assert!(processor::ticks() < deadline, "core {index} did not start");
            processor::relax();
        }
    }
    seal::confine();
    seal::unmap_boot_code();
}

extern "C" fn secondary_main() -> ! {
    processor::set_up(&CPUS[STARTED.load(Acquire)]);
    super::signing::start_on_this_core();
    gic::set_up_core();
    if BOARD.wait().shielded {
        shield::enable(Cpu::current());
    }
    seal::confine();
    STARTED.fetch_add(1, Release);
    tessera_secondary()
}

/// Powers the machine off, or restarts it.
pub fn power_off(restart: bool) -> ! {
    pl011::drain();
    if let Some(psci) = BOARD.get().and_then(|board| board.psci) {
        psci.call(if restart { Psci::SYSTEM_RESET } else { Psci::SYSTEM_OFF }, 0, 0);
    }
    if let Some(pm) = BOARD.get().and_then(|board| board.watchdog) {
        // A Pi cannot cut its own power. After a reset, its firmware halts if asked to boot partition 63.
        const PASSWORD: u32 = 0x5a00_0000;
        const PARTITION_63: u32 = 0x555;
        let (control, status, timeout) = (0x1c, 0x20, 0x24);
        pm.write(
            status,
            PASSWORD | pm.read::<u32>(status) & 0xff_faaa | if restart { 0 } else { PARTITION_63 },
        );
        pm.write(timeout, PASSWORD | 10);
        pm.write(control, PASSWORD | pm.read::<u32>(control) & 0xff_ffcf | 0x20);
    }
    processor::halt()
}
