//! Which vCPUs are on, how a machine's life ends, and PSCI (Arm's DEN 0022).

use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;

use tessera_interfaces::machines::Plan;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Instant, Wait, log, machine, native};

use crate::vcpu::Next;
use crate::{Fault, Machine};

pub const NOT_SUPPORTED: i64 = -1;
pub const INVALID: i64 = -2;
const ALREADY_ON: i64 = -4;

#[derive(Clone, Copy, PartialEq)]
pub struct Start {
    pub entry: u64,
    pub argument: u64,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Off,
    Reset,
    Fault(Fault),
}

#[derive(Clone, Copy, PartialEq)]
enum Vcpu {
    Off,
    Starting(Start),
    On,
}

pub struct Power {
    state: Mutex<(Vec<Vcpu>, Option<Ending>)>,
    changed: Condvar,
}

impl Power {
    pub fn new(vcpus: usize) -> Self {
        Self { state: Mutex::new((vec![Vcpu::Off; vcpus], None)), changed: Condvar::new() }
    }

    /// Returns PSCI's status.
    pub fn start(&self, number: u64, start: Start) -> i64 {
        match self.state.lock().0.get_mut(number as usize) {
            Some(vcpu @ Vcpu::Off) => *vcpu = Vcpu::Starting(start),
            other => return other.map_or(INVALID, |_| ALREADY_ON),
        }
        self.changed.notify_all();
        0
    }

    /// Marks a vCPU that has been on as off, and waits until it is to start.
    pub fn await_start(&self, number: usize) -> Start {
        let mut state = self.state.lock();
        loop {
            match state.0[number] {
                Vcpu::Starting(start) if state.1.is_none() => {
                    state.0[number] = Vcpu::On;
                    return start;
                }
                Vcpu::Off => {
                    _ = self.changed.wait(&mut state, Wait::Uninterruptible, Instant::NEVER)
                }
                _ => {
                    state.0[number] = Vcpu::Off;
                    self.changed.notify_all();
                }
            }
        }
    }

    pub fn is_ending(&self) -> bool {
        self.state.lock().1.is_some()
    }

    /// Waits until every vCPU is off.
    fn await_end(&self) -> Ending {
        let mut state = self.state.lock();
        while state.0.iter().any(|&it| it != Vcpu::Off) {
            let _ = self.changed.wait(&mut state, Wait::Uninterruptible, Instant::NEVER);
        }
        *state.1.get_or_insert(Ending::Off)
    }
}

impl Machine {
    /// The first reason holds.
    pub fn end(&self, ending: Ending) -> Next {
        self.power.state.lock().1.get_or_insert(ending);
        for (number, vcpu) in self.vcpus.iter().enumerate() {
            vcpu.is_recalled.store(1, SeqCst);
            machine::raise(number, 0);
        }
        Next::Stop
    }

    fn live_once(&self) -> Ending {
        self.function.iter().for_each(|it| it.reset());
        self.virtio.iter().for_each(|it| it.reset());
        self.gic.reset();
        self.power.state.lock().1 = None;
        match self.load() {
            Ok(start) => _ = self.power.start(0, start),
            Err(fault) => return Ending::Fault(fault),
        }
        self.power.await_end()
    }

    /// A guest's fault becomes this service's, so that the system file's policy for restarts holds.
    pub fn supervise(&self) {
        let has = |flag| self.plan.flags & flag != 0;
        loop {
            let ending = self.live_once();
            match ending {
                Ending::Off if has(Plan::CONSOLE) => {}
                Ending::Off => log!("the guest has powered off"),
                Ending::Reset => log!("the guest has reset its machine"),
                Ending::Fault(fault) => log!("the guest {fault}"),
            }
            match ending {
                Ending::Reset if !has(Plan::ONCE) => {}
                Ending::Fault(_) if !has(Plan::ONCE) => native::abort(),
                _ => {
                    self.function.iter().for_each(|it| it.reset());
                    // Only the machine that has the console has that grant.
                    native::power::off(false);
                    return;
                }
            }
        }
    }

    /// Either width of each call is taken.
    pub fn call_firmware(&self, [function, first, entry, argument]: [u64; 4]) -> Next {
        const VERSION_1: i64 = 0x1_0000;
        const NO_TRUSTED_OS: i64 = 2;
        let number = |function: u64| (function as u32 & !(1 << 30)).wrapping_sub(0x8400_0000);
        Next::Return(match number(function) {
            0 => VERSION_1,
            // A suspension may end at any time.
            1 => 0,
            2 => return Next::Stop,
            3 => self.power.start(first, Start { entry, argument }),
            4 => self
                .power
                .state
                .lock()
                .0
                .get(first as usize)
                .map_or(INVALID, |&it| (it == Vcpu::Off).into()),
            6 => NO_TRUSTED_OS,
            8 => return self.end(Ending::Off),
            9 => return self.end(Ending::Reset),
            10 if matches!(number(first), 0..=4 | 6 | 8..=10) => 0,
            _ => NOT_SUPPORTED,
        })
    }
}
