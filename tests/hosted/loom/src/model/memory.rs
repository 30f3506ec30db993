//! Where an atomic's value is kept while a model runs.
//!
//! Real memory is then never written, so every execution starts from the same state, statics included.
//! Each atomic that is touched borrows one of loom's, which counts its writes: whatever count loom lets a
//! load see picks the value. So an atomic must not move, and its address must not be reused, in a model.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Relaxed, Release, SeqCst};

use super::weakening::effective;

/// An atomic in real memory.
pub trait Word {
    fn get(&self) -> u64;
    fn replace(&self, old: u64, new: u64) -> bool;
}

type Counter = std::rc::Rc<loom::sync::atomic::AtomicUsize>;

struct History {
    writes: Counter,
    values: Vec<u64>,
    /// The last of them that was written with `SeqCst`.
    last_in_order: usize,
}

struct Overlay {
    /// loom wants an atomic to be made before any thread that uses it.
    unused: Vec<Counter>,
    by_address: BTreeMap<usize, History>,
}

// loom runs all of a model's threads on one of the host's.
thread_local!(static OVERLAY: RefCell<Option<Overlay>> = const { RefCell::new(None) });

static DIGEST: AtomicU64 = AtomicU64::new(0);

pub fn is_running() -> bool {
    OVERLAY.with_borrow(Option::is_some)
}

/// A number that follows from the values of all atomics in real memory.
pub fn digest() -> u64 {
    DIGEST.load(Relaxed)
}

/// Runs one execution, which may touch this many atomics.
pub(super) fn overlaid(atomics: usize, execution: impl FnOnce()) {
    let unused = (0..atomics).map(|_| Counter::default()).collect();
    OVERLAY.set(Some(Overlay { unused, by_address: BTreeMap::new() }));
    execution();
    OVERLAY.set(None);
}

fn address(word: &dyn Word) -> usize {
    std::ptr::from_ref(word).addr()
}

fn history<R>(word: &dyn Word, act: impl FnOnce(&mut History) -> R) -> R {
    OVERLAY.with_borrow_mut(|overlay| {
        let Overlay { unused, by_address } = overlay.as_mut().expect("a model is running");
        act(by_address.entry(address(word)).or_insert_with(|| History {
            writes: unused.pop().expect("the model needs more `atomics`"),
            values: vec![word.get()],
            last_in_order: 0,
        }))
    })
}

fn record(word: &dyn Word, value: u64, order: Ordering) {
    history(word, |it| {
        it.last_in_order = if order == SeqCst { it.values.len() } else { it.last_in_order };
        it.values.push(value);
    });
}

/// A count that no atomic has. To expect it reads the latest, and writes nothing.
const NEVER: usize = usize::MAX;

#[track_caller]
pub fn load(word: &dyn Word, order: Ordering) -> u64 {
    if !is_running() {
        return word.get();
    }
    let (order, writes) = (effective(order), history(word, |it| it.writes.clone()));
    let mut seen = writes.load(order);
    // Left to itself, loom would take `SeqCst` for `Acquire` here.
    if order == SeqCst && seen < history(word, |it| it.last_in_order) {
        seen = writes.compare_exchange(NEVER, 0, order, order).expect_err("it has no such count");
    }
    history(word, |it| it.values[seen])
}

/// To loom it is a swap that acquires nothing: a plain store might come between another's read and write.
#[track_caller]
pub fn store(word: &dyn Word, value: u64, order: Ordering) {
    let order = effective(order);
    write(word, order, if order == SeqCst { Release } else { order }, &|_| value);
}

#[track_caller]
pub fn modify(word: &dyn Word, order: Ordering, change: &dyn Fn(u64) -> u64) -> u64 {
    let order = effective(order);
    write(word, order, order, change)
}

fn write(word: &dyn Word, order: Ordering, to_loom: Ordering, change: &dyn Fn(u64) -> u64) -> u64 {
    if !is_running() {
        let tries = std::iter::repeat_with(|| word.get());
        return { tries }.find(|&old| replace(word, old, change(old))).expect("it has no end");
    }
    let latest = history(word, |it| it.writes.clone()).fetch_add(1, to_loom);
    let old = history(word, |it| it.values[latest]);
    record(word, change(old), order);
    old
}

#[track_caller]
pub fn exchange(
    word: &dyn Word,
    old: u64,
    new: u64,
    success: Ordering,
    failure: Ordering,
) -> Result<u64, u64> {
    if !is_running() {
        return loop {
            match word.get() {
                found if found != old => break Err(found),
                _ if replace(word, old, new) => break Ok(old),
                _ => {}
            }
        };
    }
    let (success, failure) = (effective(success), effective(failure));
    loop {
        let (writes, count) = history(word, |it| {
            let matches = it.values.last() == Some(&old);
            (it.writes.clone(), if matches { it.values.len() - 1 } else { NEVER })
        });
        // Other threads may run before this takes effect.
        let Err(latest) = writes.compare_exchange(count, count.wrapping_add(1), success, failure)
        else {
            record(word, new, success);
            return Ok(old);
        };
        let found = history(word, |it| it.values[latest]);
        if found != old {
            return Err(found);
        }
    }
}

#[track_caller]
pub fn fence(order: Ordering) {
    if !is_running() {
        return std::sync::atomic::fence(order);
    }
    match effective(order) {
        Relaxed => {}
        order => loom::sync::atomic::fence(order),
    }
}

fn replace(word: &dyn Word, old: u64, new: u64) -> bool {
    let replaced = word.replace(old, new);
    if replaced {
        let weight = (address(word) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        DIGEST.fetch_add(new.wrapping_sub(old).wrapping_mul(weight), Relaxed);
    }
    replaced
}
