//! What devmgr does for a container beyond its first claim: configuration space, messages, its end, and
//! memory that it gives up.

use anyhow::{Result, ensure};
use tessera_abi::Errno;

use super::devices::{ACKNOWLEDGE, IDENTITY, LONG, RAISE, SHORT};
use super::guest::Guest;
use super::memory::SECRET;
use super::{CLASSES, Case};
use crate::options::Options;
use crate::test::job::cases;

pub const CASES: &[Case] = cases![
    a_message_interrupts_once_and_the_line_can_take_over,
    configuration_writes_move_nothing,
    a_shared_line_outlives_a_sharer,
    a_released_chunk_is_out_of_reach_until_it_is_regained,
];

/// These need the machine that [`equip`] makes, and the probe at IC2.
pub const SLOW_CASES: &[Case] = cases![
    a_message_interrupts_once_and_the_line_can_take_over,
    one_function_moves_between_both_kinds_of_message,
    a_configured_function_is_reset_when_its_container_ends,
    a_program_gets_a_containers_memory_and_gives_it_back,
];

/// Adds the probe's units 1 and 2. With counted time, a busy host cannot make an answer late.
pub fn equip(options: &mut Options) {
    let devices = ["e1000e,addr=15,romfile=", "nvme,addr=16,serial=probe"];
    options
        .machine
        .devices
        .qemu_arg
        .extend(devices.iter().flat_map(|it| ["-device", it]).map(Into::into));
    (options.machine.mem, options.machine.icount, options.machine.smp) = (128 << 20, true, 1);
}

fn expect_quiet(guest: &mut Guest) -> Result<()> {
    guest.expect(format!("device wait {} {SHORT}", u64::MAX), Err(Errno::ETIMEDOUT))
}

fn expect_only(guest: &mut Guest, bit: u64) -> Result<()> {
    guest.expect(format!("device wait {} {LONG}", u64::MAX), Ok(bit))
}

fn poke(guest: &mut Guest, address: u64, value: u64) -> Result<()> {
    guest.run(format!("device poke {address} {value}")).map(drop)
}

/// The line keeps interrupting, so it is unmasked each time, until the device is quiet.
fn exercise_line(guest: &mut Guest, registers: u64, bit: u64) -> Result<()> {
    poke(guest, registers + RAISE, 1)?;
    (0..2).try_for_each(|_| expect_only(guest, bit))?;
    poke(guest, registers + ACKNOWLEDGE, 1)?;
    expect_quiet(guest)
}

fn a_message_interrupts_once_and_the_line_can_take_over(guest: &mut Guest) -> Result<()> {
    let registers = guest.run("device claim 0 registers")?;
    guest.run("device allow-dma")?;
    let (line, message) = (guest.run("device connect")?, guest.run("device message 0")?);
    ensure!(line != message, "both kinds have one bit");
    for _ in 0..2 {
        guest.expect("device message 0", Ok(message))?;
        poke(guest, registers + RAISE, 1)?;
        expect_only(guest, message)?;
        expect_quiet(guest)?;
        poke(guest, registers + ACKNOWLEDGE, 1)?;
        guest.expect("device connect", Ok(line))?;
        exercise_line(guest, registers, line)?;
    }
    Ok(())
}

fn configuration_writes_move_nothing(guest: &mut Guest) -> Result<()> {
    let (registers, bar) = (guest.run("device claim 0 registers")?, guest.run("device read 0 16")?);
    guest.run(format!("device write 0 16 4 {}", u32::MAX))?;
    guest.expect("device read 0 16", Ok(bar))?;
    // Its only capability is MSI.
    let msi = guest.run("device read 0 52")?;
    guest.expect(format!("device write 0 {} 4 0", msi + 4), Err(Errno::EPERM))?;
    guest.expect("device write 0 5 2 0", Err(Errno::EINVAL))?;
    guest.expect(format!("via peer-{} device write 0 4 2 0", guest.class), Err(Errno::ENODEV))?;
    guest.run("device write 0 4 1 7")?;
    ensure!(
        guest.run("device read 0 4")? & 7 == 6,
        "its ports are on, or its memory or DMA is not"
    );
    guest.expect(format!("device peek {registers}"), Ok(IDENTITY))
}

fn a_shared_line_outlives_a_sharer(guest: &mut Guest) -> Result<()> {
    let other = CLASSES.into_iter().find(|&class| class != guest.class).expect("there are two");
    let other = format!("probe-{other}");
    let (registers, bit) = (guest.run("device claim 0 registers")?, guest.run("device connect")?);
    let theirs = guest.run(format!("via {other} device claim 0 registers"))?;
    guest.run(format!("via {other} device connect"))?;
    guest.run(format!("via {other} device poke {} 1", theirs + RAISE))?;
    expect_only(guest, bit)?;
    // It has not served the line, so that is masked.
    expect_quiet(guest)?;
    guest.crash(&other, format!("via {other} load 0"))?;
    expect_quiet(guest)?;
    exercise_line(guest, registers, bit)?;
    guest.expect(format!("via {other} device wait {} {SHORT}", u64::MAX), Err(Errno::ETIMEDOUT))?;
    // Nor does the line wait for one that has moved on to messages.
    guest.run(format!("via {other} device poke {} 1", theirs + ACKNOWLEDGE))?;
    guest.run(format!("via {other} device connect"))?;
    guest.run(format!("via {other} device message 0"))?;
    exercise_line(guest, registers, bit)
}

fn a_released_chunk_is_out_of_reach_until_it_is_regained(guest: &mut Guest) -> Result<()> {
    let (last, probe) = (guest.run("device claim 0 memory")? + (2 << 20) - 8, guest.probe.clone());
    guest.run(format!("store {last} {SECRET}"))?;
    guest.run("device regain 0")?;
    guest.expect(format!("load {last}"), Ok(SECRET))?;
    guest.expect("device release 1", Err(Errno::EINVAL))?;
    guest.expect("device regain 1", Err(Errno::EINVAL))?;
    for _ in 0..2 {
        guest.run("device release 0")?;
        guest.expect(format!("fetch own {last} 8"), Err(Errno::EFAULT))?;
        ensure!(
            guest.crash(&probe, format!("load {last}"))?.address == last,
            "it faults elsewhere"
        );
        guest.run("device claim 0")?;
    }
    guest.run("device regain 0")?;
    guest.expect(format!("load {last}"), Ok(0))
}

/// An 82574 has both, and raises whichever cause it is told to.
fn one_function_moves_between_both_kinds_of_message(guest: &mut Guest) -> Result<()> {
    const CAUSES: u64 = 0xc0;
    const SET_CAUSES: u64 = 0xc8;
    const UNMASK: u64 = 0xd0;
    const VECTORS: u64 = 0xe4;
    const FIRST_QUEUE: u64 = 1 << 20;
    const TRANSMITTED: u64 = 1;
    let registers = guest.run("device claim 1 registers")?;
    guest.run("device write 1 4 2 6")?;
    // The queue gets the second vector.
    poke(guest, registers + VECTORS, 8 | 1)?;
    for _ in 0..2 {
        for (connect, nth, cause) in
            [("message 1", 0, TRANSMITTED), ("vectors 1 2", 1, FIRST_QUEUE)]
        {
            let first = guest.run(format!("device {connect}"))?;
            poke(guest, registers + UNMASK, cause)?;
            poke(guest, registers + SET_CAUSES, cause)?;
            expect_only(guest, first << nth)?;
            poke(guest, registers + CAUSES, u32::MAX.into())?;
            // QEMU's may repeat the message when its throttling interval ends.
            let _ = guest.run(format!("device wait {} {SHORT}", first << nth));
            expect_quiet(guest)?;
        }
    }
    Ok(())
}

fn a_configured_function_is_reset_when_its_container_ends(guest: &mut Guest) -> Result<()> {
    /// NVMe's configuration register, and sizes for its queues' entries.
    const CONFIGURATION: u64 = 0x14;
    const SIZES: u64 = 0x46_0000;
    let (register, probe) =
        (guest.run("device claim 2 registers")? + CONFIGURATION, guest.probe.clone());
    // A PC's firmware leaves it enabled, and the write that ends that clears the register.
    poke(guest, register, 0)?;
    for (is_configured, left) in [(false, SIZES), (true, 0)] {
        poke(guest, register, SIZES)?;
        guest.run(if is_configured { "device write 2 4 2 6" } else { "device read 2 4" })?;
        guest.crash(&probe, "load 0")?;
        guest.run("device claim 2")?;
        guest.expect(format!("device peek {register}"), Ok(left))?;
    }
    Ok(())
}

fn a_program_gets_a_containers_memory_and_gives_it_back(guest: &mut Guest) -> Result<()> {
    let memory = guest.run("device claim 0 memory")?;
    let most = guest.application("hog 1000000")?;
    // The container gave nothing, so it is left alone for a second.
    guest.expect("device wait 0 1000000000", Err(Errno::ETIMEDOUT))?;
    guest.run("device oblige")?;
    let wanted = most + 256;
    let got = guest.application(format!("hog {wanted}"))?;
    ensure!(got == wanted, "it was killed at {got} pages, and without the container at {most}");
    guest.expect("device regain 0", Err(Errno::ENOMEM))?;
    guest.application("hog 0")?;
    guest.run("device regain 0")?;
    guest.expect(format!("load {memory}"), Ok(0))
}
