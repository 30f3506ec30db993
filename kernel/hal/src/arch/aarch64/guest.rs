//! Running a guest through the monitor: its virtual interrupts, its timer, and its FP/SIMD registers.
//!
//! The list registers are made from the vCPU's sets at each entry, and put back there at each exit. Every
//! interrupt has the same priority. The guest has the virtual timer, and the core the physical one.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use spin::Once;
use tessera_abi::Frame;
use tessera_abi::machine::{TIMER, TIMER_CONTROL, TIMER_DEADLINE, Vcpu};
use tessera_monitor::{Flags, LISTS, SYNCHRONOUS, SYSTEM_ERROR};

use super::context::{FpState, load_fp, store_fp};
use super::{gic, processor, seal};
use crate::GuestTrap;
use crate::physical::Registers;

const PRIORITY: u64 = 0xa0;
const PENDING: u64 = 1;
const ACTIVE: u64 = 2;

// A GICv2's virtual interface control registers.
const CONTROL: u64 = 0;
const MACHINE_CONTROL: u64 = 8;
const ACTIVE_PRIORITIES: u64 = 0xf0;
const FIRST_LIST: u64 = 0x100;

/// On a GICv2: those registers, and the CPU interface that a guest is given.
pub(super) static OLDER: Once<(Registers, Frame)> = Once::new();

/// If there can be guests: the GIC's version, and the first of the two pages of a GICv2's virtual CPU interface.
pub fn interface() -> Option<(u8, Option<Frame>)> {
    let has_40_bits = read_register!("id_aa64mmfr0_el1") & 0xf >= 2;
    seal::monitor().filter(|_| has_40_bits)?;
    if gic::is_version_3() { Some((3, None)) } else { OLDER.get().map(|it| (2, Some(it.1))) }
}

/// Gives a machine the chunk of RAM that starts with `frame`, or that page of registers, for good.
pub fn map(machine: usize, address: u64, frame: Frame, is_ram: bool) -> Option<()> {
    seal::monitor()?.map_guest(machine, address, frame.address(), is_ram).then_some(())
}

/// The tick from which its timer interrupts, if that is on.
pub fn timer_deadline(vcpu: &Vcpu) -> Option<u64> {
    let system = &vcpu.saved.system;
    (system[TIMER_CONTROL].load(Relaxed) & 0b11 == 1).then(|| system[TIMER_DEADLINE].load(Relaxed))
}

/// The timer's is tied to the real interrupt, which the guest thereby deactivates. The end of one that is
/// watched raises the maintenance interrupt.
fn list(is_older: bool, number: u32, state: u64, is_watched: bool) -> u64 {
    let tie = if number == TIMER { u64::from(TIMER) } else { u64::from(is_watched) << 9 };
    let (number, is_tied) = (u64::from(number), u64::from(number == TIMER));
    match is_older {
        true => number | tie << 10 | PRIORITY >> 3 << 23 | state << 28 | is_tied << 31,
        false => number | tie << 32 | PRIORITY << 48 | 1 << 60 | is_tied << 61 | state << 62,
    }
}

/// Moves the first of the interrupts into lists. Returns those, and whether any that is due has found no room.
fn fill_lists(vcpu: &Vcpu, is_older: bool, due: u64, active: u64) -> ([u64; LISTS], bool) {
    let (mut lists, mut left, watched) = ([0; LISTS], due | active, vcpu.watched.load(Relaxed));
    for place in &mut lists {
        let first = if left & active != 0 { left & active } else { left };
        if first == 0 {
            break;
        }
        let (number, bit) = (first.trailing_zeros(), first & first.wrapping_neg());
        let state = (u64::from(due & bit != 0) * PENDING) | (u64::from(active & bit != 0) * ACTIVE);
        *place = list(is_older, number, state, watched & bit != 0);
        left &= !bit;
    }
    vcpu.pending.fetch_and(!(due & !left), SeqCst);
    vcpu.active.store(active & left, Relaxed);
    (lists, left & due != 0)
}

fn empty_lists(vcpu: &Vcpu, is_older: bool, before: [u64; LISTS], after: [u64; LISTS]) {
    for (before, after) in before.into_iter().zip(after).filter(|it| it.0 != 0) {
        let (bit, state) =
            (1 << (before % 64), if is_older { after >> 28 & 3 } else { after >> 62 });
        // The timer's is a level, which is looked at afresh.
        if state & PENDING != 0 && bit != 1 << TIMER {
            vcpu.pending.fetch_or(bit, SeqCst);
        }
        if state & ACTIVE != 0 {
            vcpu.active.fetch_or(bit, Relaxed);
        }
        if state == 0 && vcpu.watched.load(Relaxed) & bit != 0 {
            vcpu.ended.fetch_or(bit, Relaxed);
        }
    }
}

/// Runs the vCPU, whose page is `frame`, until its next exception. `flush` says that another of the machine's
/// has run on this core since it last did.
pub fn run(machine: usize, vcpu: &Vcpu, frame: Frame, flush: bool) -> GuestTrap {
    let Some(monitor) = seal::monitor() else { return GuestTrap::SystemError };
    if vcpu.has_new_code.load(Relaxed) != 0 {
        vcpu.has_new_code.store(0, Relaxed);
        execute!("ic ialluis", "dsb ish");
    }
    let is_plain = vcpu.is_plain.load(Relaxed) != 0;
    let (older, active) =
        (OLDER.get().map(|it| it.0), if is_plain { 0 } else { vcpu.active.load(Relaxed) });
    let timer = u64::from(timer_deadline(vcpu).is_some_and(|it| it <= processor::ticks())) << TIMER;
    let due =
        (vcpu.pending.load(SeqCst) & !(1 << TIMER) | timer & !active) & vcpu.enabled.load(SeqCst);
    let (lists, more) =
        if is_plain { Default::default() } else { fill_lists(vcpu, older.is_some(), due, active) };
    let flags = Flags::new(machine)
        .with(Flags::FLUSH, flush)
        .with(Flags::PLAIN, is_plain)
        .with(Flags::IRQ, is_plain && due != 0)
        .with(Flags::SYSTEM_INTERFACE, older.is_none())
        .with(Flags::MORE_ARE_DUE, more);

    // Once the guest has the timer's interrupt, the real one must not make it exit again and again.
    let holds_timer = (timer | active) & 1 << TIMER != 0;
    if holds_timer {
        gic::set_active(TIMER, true);
    }
    if let Some(control) = older {
        control.write(MACHINE_CONTROL, vcpu.interface[0].load(Relaxed) as u32);
        control.write(ACTIVE_PRIORITIES, vcpu.interface[1].load(Relaxed) as u32);
        (0..).zip(lists).for_each(|(nth, list)| control.write(FIRST_LIST + 4 * nth, list as u32));
        control.write(CONTROL, 1 | u32::from(more) << 3);
    }
    let floating_point = vcpu.floating_point.as_ptr().cast::<FpState>();
    // SAFETY: it has that size and alignment, and only assembly touches it. The thread has no application.
    let (kind, mut after) = unsafe {
        load_fp(&*floating_point);
        let outcome = monitor.run_guest(frame.address(), flags, lists);
        store_fp(floating_point.cast_mut());
        outcome
    };
    if let Some(control) = older {
        vcpu.interface[0].store(control.read::<u32>(MACHINE_CONTROL).into(), Relaxed);
        vcpu.interface[1].store(control.read::<u32>(ACTIVE_PRIORITIES).into(), Relaxed);
        (0..)
            .zip(&mut after)
            .for_each(|(nth, list)| *list = control.read::<u32>(FIRST_LIST + 4 * nth).into());
        control.write(CONTROL, 0u32);
    }
    if holds_timer {
        gic::set_active(TIMER, false);
    }
    empty_lists(vcpu, older.is_some(), lists, after);
    match kind {
        SYNCHRONOUS => classify(vcpu),
        SYSTEM_ERROR => GuestTrap::SystemError,
        _ => GuestTrap::Interrupt,
    }
}

fn classify(vcpu: &Vcpu) -> GuestTrap {
    const WAIT: u64 = 1;
    const IS_LONG: u64 = 1 << 25;
    let syndrome = vcpu.syndrome.load(Relaxed);
    if syndrome >> 26 & 0x3f != WAIT {
        return GuestTrap::Other;
    }
    vcpu.saved.pc.fetch_add(if syndrome & IS_LONG != 0 { 4 } else { 2 }, Relaxed);
    if syndrome & 0b11 == 0 { GuestTrap::Idle } else { GuestTrap::Spin }
}
