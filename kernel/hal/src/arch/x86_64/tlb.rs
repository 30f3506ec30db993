//! Making cores forget translations.
//!
//! A core asks the others by interrupt, and waits. One that has interrupts masked will either unmask
//! them soon or spin, and every spin loop serves requests in [`relax`], so two cores can flush at
//! once, and one can flush under a lock that another wants.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use tessera_abi::layout::PAGE_SIZE;
use x86_64::registers::control::Cr4Flags;

use super::processor::relax;
use super::{interrupt, mmu, secondary};
use crate::cpu::CPUS;
use crate::paging::Root;
use crate::{Cpu, cpu_count};

/// Stands for the kernel half as well as the user half.
const EVERYTHING: Range<u64> = 0..u64::MAX;

/// A core's part in flushes. Masks have a bit for each core.
pub struct Mailbox {
    /// Who waits for this core.
    asked_by: AtomicU32,
    /// Whom this core waits for, and the range that they are to forget.
    awaited: AtomicU32,
    start: AtomicU64,
    end: AtomicU64,
}

impl Mailbox {
    pub const fn new() -> Self {
        Self {
            asked_by: AtomicU32::new(0),
            awaited: AtomicU32::new(0),
            start: AtomicU64::new(0),
            end: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn has_requests(&self) -> bool {
        self.asked_by.load(Relaxed) != 0
    }
}

#[inline]
pub(crate) fn flush_local_page(address: u64) {
    // SAFETY: it changes no value that a program can see.
    unsafe { asm!("invlpg [{}]", in(reg) address, options(nostack, preserves_flags)) };
}

/// Turning global pages off and on again flushes them too.
pub fn flush_local_all() {
    // SAFETY: CR4 ends as it began.
    unsafe {
        asm!(
            "mov {0}, cr4", "xor {0}, {global}", "mov cr4, {0}", "xor {0}, {global}", "mov cr4, {0}",
            out(reg) _, global = const Cr4Flags::PAGE_GLOBAL.bits(), options(nostack),
        );
    }
}

#[inline]
fn flush_local(cpu: &Cpu, range: Range<u64>) {
    const BY_PAGE: u64 = 16 * PAGE_SIZE as u64;
    if range.end - range.start <= BY_PAGE {
        range.step_by(PAGE_SIZE).for_each(flush_local_page);
    } else if range == EVERYTHING {
        flush_local_all();
    } else {
        mmu::write_root(Root(cpu.root.load(Relaxed)));
    }
}

fn cores(mask: u32) -> impl Iterator<Item = &'static Cpu> {
    CPUS[..cpu_count()].iter().filter(move |cpu| mask & 1 << cpu.index() != 0)
}

#[inline(never)]
pub fn serve_requests() {
    let me = Cpu::current();
    for asker in cores(me.arch.mailbox.asked_by.swap(0, AcqRel)) {
        let Mailbox { awaited, start, end, .. } = &asker.arch.mailbox;
        flush_local(me, start.load(Relaxed)..end.load(Relaxed));
        awaited.fetch_and(!(1 << me.index()), Release);
    }
}

/// Has the other cores for which `concerned` holds forget `range`.
#[inline(never)]
fn flush_others(me: &Cpu, range: Range<u64>, concerned: impl Fn(&Cpu) -> bool) {
    // A core that loads the root too late to be seen here finds the new entries.
    fence(SeqCst);
    let running = CPUS[..secondary::started()].iter().filter(|cpu| concerned(cpu));
    let others = running.fold(0, |mask, cpu| mask | 1 << cpu.index()) & !(1 << me.index());
    if others == 0 {
        return;
    }
    let Mailbox { awaited, start, end, .. } = &me.arch.mailbox;
    start.store(range.start, Relaxed);
    end.store(range.end, Relaxed);
    awaited.store(others, Relaxed);
    for cpu in cores(others) {
        cpu.arch.mailbox.asked_by.fetch_or(1 << me.index(), Release);
        interrupt::send(cpu, interrupt::FLUSH);
    }
    while awaited.load(Acquire) != 0 {
        relax();
    }
}

/// Only a core that has `root` loaded can hold its pages.
pub(crate) fn flush_user(root: Root, range: Range<u64>) {
    let (me, has_it) = (Cpu::current(), |cpu: &Cpu| cpu.root.load(Relaxed) == root.0);
    if has_it(me) {
        flush_local(me, range.clone());
    }
    if cpu_count() > 1 {
        flush_others(me, range, has_it);
    }
}

pub(crate) fn flush_kernel() {
    flush_local_all();
    flush_others(Cpu::current(), EVERYTHING, |_| true);
}
