//! From registers to a typed handler and back, through one jump table.

use tessera_runtime::abi::bundle::FLAG_TRACE;
use tessera_runtime::{Errno, info, log};

use crate::descriptors::Fd;
use crate::task::Task;
use crate::user::UserPtr;
use crate::{Pid, Result, arch, table};

/// Serves the call in the task's registers. Only on success does it change them, so that a failed
/// call can run again.
pub type Entry = fn(&mut Task) -> Result<()>;

/// Linux's name for a call's number, which starts with `__NR_`, and the number.
pub type Name = (&'static str, u32);

/// A row of the table.
pub struct Call {
    pub number: u32,
    pub entry: Entry,
}

/// Declares calls: `NUMBER => handler;`, or `NUMBER => handler, lacks "what";`.
macro_rules! calls {
    ($($symbol:ident => $handler:path $(, lacks $lacks:literal)?;)*) => {
        &[$($crate::dispatch::Call {
            number: linux_raw_sys::general::$symbol,
            entry: |task| $crate::dispatch::Handler::serve($handler, task),
        },)*]
    };
}

macro_rules! names {
    ($($symbol:ident,)*) => { &[$((stringify!($symbol), linux_raw_sys::general::$symbol),)*] };
}

pub(crate) use {calls, names};

const TABLES: [&[Call]; 2] = [table::CALLS, arch::CALLS];
const NUMBERS: usize = 512;

static ENTRIES: [Entry; NUMBERS] = {
    let mut entries = [unsupported as Entry; NUMBERS];
    let mut taken = [false; NUMBERS];
    let mut table = 0;
    while table < TABLES.len() {
        let mut rest = TABLES[table];
        while let [call, others @ ..] = rest {
            assert!(!taken[call.number as usize], "a call is listed twice");
            taken[call.number as usize] = true;
            entries[call.number as usize] = call.entry;
            rest = others;
        }
        table += 1;
    }
    entries
};

pub fn name_of(number: u32) -> &'static str {
    let found = crate::names::NAMES.iter().chain(arch::NAMES).find(|name| name.1 == number);
    found.map_or("unknown", |(symbol, _)| symbol.trim_start_matches("__NR_"))
}

#[inline(always)]
pub fn serve(task: &mut Task) -> Result<()> {
    match ENTRIES.get(arch::call_number(&task.regs) as usize) {
        Some(entry) => entry(task),
        None => unsupported(task),
    }
}

#[cold]
#[inline(never)]
pub fn unsupported(task: &mut Task) -> Result<()> {
    if info().flags & FLAG_TRACE != 0 {
        let number = arch::call_number(&task.regs);
        let name = name_of(number);
        log!("process {}: unsupported call {name} ({number})", task.pid().0);
    }
    Err(Errno::ENOSYS)
}

/// What a handler can take from a register. As in Linux, a narrow type ignores the upper bits.
pub trait Argument {
    fn decode(register: u64) -> Self;
}

/// What a handler can leave in one.
pub trait Outcome {
    fn encode(self) -> u64;
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        impl Argument for $ty {
            #[inline]
            fn decode(register: u64) -> Self {
                register as Self
            }
        }

        impl Outcome for $ty {
            #[inline]
            fn encode(self) -> u64 {
                self as u64
            }
        }
    )*};
}

integers!(u32, i32, u64, i64, usize);

impl<T> Argument for UserPtr<T> {
    #[inline]
    fn decode(register: u64) -> Self {
        Self::new(register)
    }
}

impl Argument for Fd {
    #[inline]
    fn decode(register: u64) -> Self {
        Self(register as u32)
    }
}

impl Outcome for Fd {
    fn encode(self) -> u64 {
        self.0.into()
    }
}

impl Outcome for Pid {
    fn encode(self) -> u64 {
        self.0.into()
    }
}

impl Outcome for () {
    fn encode(self) -> u64 {
        0
    }
}

/// A function of the task and of the arguments `A`.
pub trait Handler<A> {
    fn serve(self, task: &mut Task) -> Result<()>;
}

macro_rules! handlers {
    ($(($($ty:ident $index:literal),*))*) => {$(
        impl<H, R: Outcome, $($ty: Argument),*> Handler<($($ty,)*)> for H
        where
            H: FnOnce(&mut Task, $($ty),*) -> Result<R>,
        {
            #[inline(always)]
            fn serve(self, task: &mut Task) -> Result<()> {
                let _arguments = arch::arguments(&task.regs);
                let outcome = self(task, $($ty::decode(_arguments[$index])),*)?;
                *arch::result(&mut task.regs) = outcome.encode();
                Ok(())
            }
        }
    )*};
}

handlers! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
