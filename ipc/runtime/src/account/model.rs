//! The two tokens on the host, for services' tests. Each test's thread has its own, once it asks.

extern crate std;

use std::any::{Any, TypeId};
use std::boxed::Box;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::vec::Vec;

use tessera_abi::token::Record;

use crate::{Errno, ThreadId};

const RECORDS: u32 = 1024;

std::thread_local! {
    static IS_GRANTED: Cell<bool> = const { Cell::new(false) };
    static TOKENS: RefCell<HashMap<(TypeId, u32), &'static dyn Any>> = RefCell::default();
    static RECALLED: RefCell<Vec<ThreadId>> = RefCell::default();
}

pub fn grant() {
    IS_GRANTED.set(true);
}

/// The threads that have been recalled since the last time.
pub fn take_recalled() -> Vec<ThreadId> {
    RECALLED.take()
}

pub(super) fn record<R: Record>(index: u32) -> Option<&'static R> {
    let make = || &*Box::leak(Box::new(R::new_zeroed())) as &dyn Any;
    let key = (IS_GRANTED.get() && index < RECORDS).then_some((TypeId::of::<R>(), index))?;
    TOKENS.with_borrow_mut(|tokens| *tokens.entry(key).or_insert_with(make)).downcast_ref()
}

pub(super) fn recall(thread: ThreadId) -> Result<(), Errno> {
    RECALLED.with_borrow_mut(|recalled| recalled.push(thread));
    Ok(())
}

pub(super) fn extend_budgets(index: u32) -> Result<(), Errno> {
    if index < RECORDS { Ok(()) } else { Err(Errno::ENOMEM) }
}
