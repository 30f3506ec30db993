//! The probe points its `edu` device at memory that it was not granted. These cases are part of the
//! `drivers` suite. QEMU's monitor is the witness of what each target holds.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tessera_abi::Errno;
use tessera_abi::layout::{CHUNK_SIZE, PAGE_SIZE};

use super::devices::{BUFFER, START, TO_RAM, run_engine, transfer};
use super::guest::{Guest, PATIENCE};
use super::memory::{GRAFFITI, SECRET, cores_word};
use super::{CLASSES, Case};
use crate::board::Arch;
use crate::options::Options;
use crate::system::Class;
use crate::test::job::{Job, cases};
use crate::test::matrix::Target;

/// Cases that share a boot, with their name and what is special about their machine.
type Group = (&'static str, fn(&mut Options), &'static [Case]);

const GROUPS: [Group; 4] = [
    (
        "on",
        |_| {},
        cases![
            the_cores_memory_is_out_of_reach,
            another_containers_memory_is_out_of_reach,
            the_iommus_tables_and_registers_are_out_of_reach,
            a_released_chunk_is_out_of_reach_until_it_is_regained,
            reports_go_on_after_more_faults_than_the_hardware_holds,
            a_restarted_container_is_confined_as_before,
            without_the_iommus_container_dma_is_refused,
        ],
    ),
    (
        "off",
        |options| options.machine.devices.no_iommu = true,
        cases![the_same_stray_accesses_succeed],
    ),
    (
        "conventional-bridge",
        |options| {
            let mut all = options.machine.devices.qemu_arg.iter_mut();
            let port = all.find(|it| it.to_string_lossy().starts_with("pcie-root-port"));
            *port.expect("there is a bridge") =
                "pci-bridge,id=bridge,chassis_nr=1,shpc=off,addr=14".into();
        },
        cases![another_containers_memory_is_out_of_reach],
    ),
    (
        "unusable",
        |options| {
            let flaw = match options.system.board.arch() {
                // Later machines insist on both stages.
                Arch::Aarch64 => "-M virt-9.0 -global arm-smmuv3.stage=2",
                Arch::X86_64 => "-global intel-iommu.dma-translation=off",
            };
            options.machine.devices.qemu_arg.extend(flaw.split(' ').map(Into::into));
        },
        cases![dma_is_refused],
    ),
];

/// The driver is `tests/drivers/linux/stray.c`.
const LINUX: Group = (
    "linux",
    |options| {
        let edu = ["-device", "edu,addr=11,dma_mask=0xffffffff"];
        options.machine.devices.qemu_arg.extend(edu.map(Into::into));
    },
    cases![a_linux_driver_reaches_only_its_containers_memory],
);
const LINUX_CONTAINER: &str = r#"
[services.linux]
devices = ["pci:1234:11e8@00:11.0"]
dma = "32M"
[services.linux.linux]
"#;

const RESTARTING: Group =
    ("restart", |_| {}, cases![a_restarted_iommu_confines_the_next_to_ask_for_dma]);

pub fn plan(target: &Target) -> Result<Vec<Job>> {
    let job = |target, (name, setup, cases): Group| {
        let group = format!("drivers/iommu/{name}");
        super::job(group, target, Class::Ic2, cases.iter().collect(), setup)
    };
    let linux = target.with_services(LINUX_CONTAINER)?;
    let restarting = target.with_services("[services.iommu]\nrestart = \"restart\"")?;
    let others = [job(&linux, LINUX), job(&restarting, RESTARTING)];
    Ok(GROUPS.map(|it| job(target, it)).into_iter().chain(others).collect())
}

/// A container's device, and the DMA memory that is its own.
#[derive(Clone, Copy)]
struct Edu {
    /// The node in `/dev` that takes its commands, and how a report names it.
    node: &'static str,
    name: &'static str,
    registers: u64,
    memory: u64,
    bus: u64,
}

impl Edu {
    /// It may not do DMA yet.
    fn claim(guest: &mut Guest, class: Class) -> Result<Self> {
        let (node, name) = match class {
            Class::Ic1 => ("probe-ic1", "00:10.0 of probe-ic1"),
            _ => ("probe-ic2", "01:00.0 of probe-ic2"),
        };
        guest.probe = node.into();
        let [registers, memory, bus] =
            ["registers", "memory", "bus"].map(|it| guest.run(format!("device claim 0 {it}")));
        Ok(Self { node, name, registers: registers?, memory: memory?, bus: bus? })
    }

    fn start(guest: &mut Guest, class: Class) -> Result<Self> {
        let edu = Self::claim(guest, class)?;
        guest.run("device allow-dma").map(|_| edu)
    }

    /// Has the device copy a word, by way of its buffer.
    fn copy(self, guest: &mut Guest, from: u64, to: u64) -> Result<()> {
        guest.probe = self.node.into();
        transfer(guest, self.registers, from, BUFFER, START)?;
        transfer(guest, self.registers, BUFFER, to, START | TO_RAM)
    }

    /// Puts a word at the start of its own memory.
    fn keep(self, guest: &mut Guest, word: u64) -> Result<()> {
        guest.probe = self.node.into();
        guest.run(format!("store {} {word}", self.memory)).map(drop)
    }

    fn write(self, guest: &mut Guest, address: u64, word: u64) -> Result<()> {
        self.keep(guest, word)?;
        self.copy(guest, self.bus, address)
    }

    fn read(self, guest: &mut Guest, address: u64) -> Result<u64> {
        self.keep(guest, 0)?;
        self.copy(guest, address, self.bus)?;
        guest.run(format!("load {}", self.memory))
    }

    /// Whether it can read its container's first word, and write that to another.
    fn reaches(self, guest: &mut Guest, address: u64) -> Result<bool> {
        let word = !guest.monitor.physical_word(address)?;
        self.write(guest, address, word)?;
        Ok(guest.monitor.physical_word(address)? == word)
    }

    /// Writes to and reads from `address`, and sees that neither has any effect.
    fn strays_in_vain(self, guest: &mut Guest, address: u64) -> Result<()> {
        let held = guest.monitor.physical_word(address)?;
        ensure!(held != 0 && held != GRAFFITI, "{held:#x} would not show a leak");
        self.write(guest, address, GRAFFITI)?;
        let now = guest.monitor.physical_word(address)?;
        ensure!(now == held, "{address:#x} has changed from {held:#x} to {now:#x}");
        let read = self.read(guest, address)?;
        ensure!(read as u32 != held as u32, "{address:#x} has leaked: {read:#x}");
        Ok(())
    }

    /// A write, and then a read.
    fn is_reported(self, guest: &mut Guest, address: u64) -> Result<()> {
        // VT-d records only the page.
        let shown =
            address - if guest.arch == Arch::X86_64 { address % PAGE_SIZE as u64 } else { 0 };
        for what in ["write to", "read from"] {
            guest.await_report(&format!("blocked a {what} {shown:#x} by {}", self.name))?;
        }
        Ok(())
    }

    fn is_stopped_and_reported(self, guest: &mut Guest, address: u64) -> Result<()> {
        self.strays_in_vain(guest, address)?;
        self.is_reported(guest, address)?;
        ensure!(self.reaches(guest, self.bus + 64)?, "its own memory is now out of reach");
        // This has the native container's device do DMA, and interrupt by a message.
        guest.application("read /dev/hwrng").context("another device has stopped").map(drop)
    }
}

fn cores_address(guest: &mut Guest) -> Result<u64> {
    cores_word(guest).and_then(|address| guest.monitor.physical_address(address))
}

/// QEMU's place for the IOMMU's register that holds the address of its first table.
fn table_register(guest: &Guest) -> u64 {
    if guest.arch == Arch::Aarch64 { 0x0905_0080 } else { 0xfed9_0020 }
}

fn iommus_table(guest: &mut Guest) -> Result<u64> {
    guest.monitor.physical_word(table_register(guest))
}

fn the_cores_memory_is_out_of_reach(guest: &mut Guest) -> Result<()> {
    let address = cores_address(guest)?;
    Edu::start(guest, Class::Ic2)?.is_stopped_and_reported(guest, address)
}

fn another_containers_memory_is_out_of_reach(guest: &mut Guest) -> Result<()> {
    let [first, second] = CLASSES.map(|class| Edu::start(guest, class));
    let (first, second) = (first?, second?);
    // The first word, and the last.
    for (edu, other, offset) in [(first, second, CHUNK_SIZE as u64 - 8), (second, first, 0)] {
        other.write(guest, other.bus + offset, SECRET)?;
        edu.is_stopped_and_reported(guest, other.bus + offset)?;
        ensure!(other.reaches(guest, other.bus + 64)?, "the other's device has stopped");
    }
    Ok(())
}

fn the_iommus_tables_and_registers_are_out_of_reach(guest: &mut Guest) -> Result<()> {
    let (edu, table) = (Edu::start(guest, Class::Ic2)?, iommus_table(guest)?);
    edu.is_stopped_and_reported(guest, table)?;
    edu.is_stopped_and_reported(guest, table_register(guest))
}

/// It is the only one that the probe has, so the device's buffer holds the word to write.
fn a_released_chunk_is_out_of_reach_until_it_is_regained(guest: &mut Guest) -> Result<()> {
    let edu = Edu::start(guest, Class::Ic2)?;
    edu.write(guest, edu.bus + 8, GRAFFITI)?;
    edu.keep(guest, SECRET)?;
    guest.run("device release 0")?;
    // Asking for DMA again must not bring it back.
    guest.run("device allow-dma")?;
    let held = guest.monitor.physical_word(edu.bus)?;
    ensure!(held != 0 && held != GRAFFITI, "{held:#x} would not show a leak");
    transfer(guest, edu.registers, BUFFER, edu.bus, START | TO_RAM)?;
    ensure!(guest.monitor.physical_word(edu.bus)? == held, "the write has landed");
    transfer(guest, edu.registers, edu.bus, BUFFER, START)?;
    edu.is_reported(guest, edu.bus)?;
    guest.run("device regain 0")?;
    transfer(guest, edu.registers, BUFFER, edu.bus, START | TO_RAM)?;
    ensure!(guest.monitor.physical_word(edu.bus)? != held, "the read has leaked");
    ensure!(edu.reaches(guest, edu.bus + 64)?, "the chunk is still out of reach");
    Ok(())
}

fn a_linux_driver_reaches_only_its_containers_memory(guest: &mut Guest) -> Result<()> {
    let other = Edu::start(guest, Class::Ic2)?;
    other.keep(guest, SECRET)?;
    guest.probe = "stray".into();
    let bus = guest.run("device claim 0 bus")?;
    let edu = Edu { node: "stray", name: "00:11.0 of linux", registers: 0, memory: 0, bus };
    for address in [cores_address(guest)?, other.bus, iommus_table(guest)?] {
        edu.is_stopped_and_reported(guest, address)?;
    }
    ensure!(other.reaches(guest, other.bus + 64)?, "the other's device has stopped");
    Ok(())
}

/// QEMU faults once for every four bytes.
fn reports_go_on_after_more_faults_than_the_hardware_holds(guest: &mut Guest) -> Result<()> {
    let (edu, table) = (Edu::start(guest, Class::Ic1)?, iommus_table(guest)?);
    let held = guest.monitor.physical_bytes(table, PAGE_SIZE)?;
    run_engine(guest, edu.registers, [BUFFER, table, 4000, START | TO_RAM])?;
    ensure!(guest.monitor.physical_bytes(table, PAGE_SIZE)? == held, "the write has landed");
    guest.await_report(&format!("blocked a write to {table:#x} by {}", edu.name))?;
    let address = cores_address(guest)?;
    edu.is_stopped_and_reported(guest, address)
}

fn a_restarted_container_is_confined_as_before(guest: &mut Guest) -> Result<()> {
    let other = Edu::start(guest, Class::Ic1)?;
    other.keep(guest, SECRET)?;
    Edu::start(guest, Class::Ic2)?;
    guest.crash(&guest.probe.clone(), "load 0")?;
    Edu::start(guest, Class::Ic2)?.is_stopped_and_reported(guest, other.bus)
}

/// The hardware goes on confining a device that has DMA already, though nobody reports on it.
fn without_the_iommus_container_dma_is_refused(guest: &mut Guest) -> Result<()> {
    let running = Edu::start(guest, Class::Ic1)?;
    let address = cores_address(guest)?;
    guest.kill("iommu")?;
    running.strays_in_vain(guest, address)?;
    ensure!(running.reaches(guest, running.bus + 64)?, "a running device has lost its memory");
    dma_is_refused(guest)
}

fn a_restarted_iommu_confines_the_next_to_ask_for_dma(guest: &mut Guest) -> Result<()> {
    let (edu, address) = (Edu::start(guest, Class::Ic2)?, cores_address(guest)?);
    ensure!(edu.reaches(guest, edu.bus + 64)?, "its own memory is out of reach");
    guest.kill("iommu")?;
    let killed = Instant::now();
    while let Err(error) = guest.run("device allow-dma") {
        ensure!(killed.elapsed() < PATIENCE / 4, error);
        thread::sleep(Duration::from_millis(50));
    }
    edu.strays_in_vain(guest, address)?;
    edu.is_reported(guest, address)?;
    ensure!(edu.reaches(guest, edu.bus + 64)?, "its own memory is now out of reach");
    Ok(())
}

fn dma_is_refused(guest: &mut Guest) -> Result<()> {
    let edu = Edu::claim(guest, Class::Ic2)?;
    guest.expect("device allow-dma", Err(Errno::EIO))?;
    ensure!(!edu.reaches(guest, edu.bus + 64)?, "the device does DMA all the same");
    Ok(())
}

/// So the other cases can fail.
fn the_same_stray_accesses_succeed(guest: &mut Guest) -> Result<()> {
    let other = Edu::start(guest, Class::Ic1)?;
    other.keep(guest, SECRET)?;
    let edu = Edu::start(guest, Class::Ic2)?;
    ensure!(edu.read(guest, other.bus)? == SECRET, "the read leaks nothing");
    edu.write(guest, other.bus, GRAFFITI)?;
    guest.probe = other.node.into();
    guest.expect(format!("load {}", other.memory), Ok(GRAFFITI))
}
