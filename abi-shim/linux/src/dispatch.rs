//! From registers to a typed handler and back, through one jump table.

use tessera_runtime::Errno;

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
    /// What its handler takes, in the letters of [`Argument::KIND`].
    pub kinds: &'static [u8],
}

/// Declares calls: `NUMBER => handler;`, or `NUMBER => handler, lacks "what";`.
macro_rules! calls {
    ($($symbol:ident => $handler:path $(, lacks $lacks:literal)?;)*) => {
        &[$($crate::dispatch::Call {
            number: {
                #[allow(unused_imports, reason = "a table may have numbers of its own")]
                use linux_raw_sys::general::*;
                $symbol
            },
            entry: |task| $crate::dispatch::Handler::serve($handler, task),
            kinds: $crate::dispatch::kinds_of(&$handler),
        },)*]
    };
}

#[allow(unused_macros, reason = "the POSIX library has no names")]
macro_rules! names {
    ($($symbol:ident,)*) => { &[$((stringify!($symbol), linux_raw_sys::general::$symbol),)*] };
}

#[allow(unused_imports, reason = "likewise")]
pub(crate) use {calls, names};

const TABLES: [&[Call]; 2] = [table::CALLS, arch::CALLS];
pub const NUMBERS: usize = 512;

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

pub fn name_of(number: u32) -> Option<&'static str> {
    let found = crate::names::NAMES.iter().chain(arch::NAMES).find(|name| name.1 == number);
    found?.0.strip_prefix("__NR_")
}

pub fn row(number: u32) -> Option<&'static Call> {
    TABLES.into_iter().flatten().find(|call| call.number == number)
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
fn unsupported(_: &mut Task) -> Result<()> {
    Err(Errno::ENOSYS)
}

/// What a handler can take from a register. As in Linux, a narrow type ignores the upper bits.
pub trait Argument {
    /// How a trace shows it; `trace::arguments` explains the letters.
    const KIND: u8 = b'x';

    fn decode(register: u64) -> Self;
}

/// What a handler can leave in one.
pub trait Outcome {
    fn encode(self) -> u64;
}

macro_rules! integers {
    ($($ty:ty: $kind:literal),*) => {$(
        impl Argument for $ty {
            const KIND: u8 = $kind;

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

integers!(u32: b'w', i32: b'i', u64: b'x', i64: b'l', usize: b'u');

impl<T> Argument for UserPtr<T> {
    const KIND: u8 = b'p';

    #[inline]
    fn decode(register: u64) -> Self {
        Self::new(register)
    }
}

impl Argument for Fd {
    const KIND: u8 = b'f';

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
    const KINDS: &'static [u8];

    fn serve(self, task: &mut Task) -> Result<()>;
}

pub const fn kinds_of<A, H: Handler<A>>(_: &H) -> &'static [u8] {
    H::KINDS
}

macro_rules! handlers {
    ($(($($ty:ident $index:literal),*))*) => {$(
        impl<H, R: Outcome, $($ty: Argument),*> Handler<($($ty,)*)> for H
        where
            H: FnOnce(&mut Task, $($ty),*) -> Result<R>,
        {
            const KINDS: &'static [u8] = &[$($ty::KIND),*];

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
