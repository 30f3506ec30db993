//! Lending what it should not, and keeping what it was only lent.

use core::hint::black_box;

use tessera_interfaces::Result;
use tessera_runtime::abi::call::{SERVICE_PRIORITY, Slot};
use tessera_runtime::abi::lease::{Descriptor, Origin};
use tessera_runtime::rpc::Endpoint;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, LeaseMut, thread};

use crate::calls::Probe;
use crate::threads::sleep_until;

type Word = [u8; 8];

const WRITTEN: Word = [0xbd; _];

static KEPT: Mutex<Option<LeaseMut<'static>>> = Mutex::new(None);

pub fn keep(into: LeaseMut<'_>) -> Result<()> {
    // SAFETY: none. The test is whether the core honours it later.
    *KEPT.lock() = Some(unsafe { core::mem::transmute::<LeaseMut<'_>, LeaseMut<'static>>(into) });
    reuse(false)
}

pub fn reuse(apart: bool) -> Result<()> {
    static OUTCOME: Mutex<Option<Result<()>>> = Mutex::new(None);
    if !apart {
        return KEPT.lock().as_mut().ok_or(Errno::ENOENT)?.write_all(&WRITTEN);
    }
    thread::spawn(SERVICE_PRIORITY, || *OUTCOME.lock() = Some(reuse(false)))?;
    sleep_until(|| OUTCOME.lock().is_some())?;
    OUTCOME.lock().take().ok_or(Errno::ENOENT)?
}

/// Lends the server in `slot` the word at `address`, which that writes to.
pub fn lend(slot: Slot, address: u64) -> Result<u64> {
    // SAFETY: none. The test is whether the core writes there.
    let word = unsafe { &mut *(address as *mut Word) };
    Endpoint::at(slot).keep(LeaseMut::new(word)).map(|()| 0)
}

/// Lends the server in `slot` a word for one call, clears it, and has the server write to it in
/// another. It gives the word if that has changed, and otherwise the outcome.
pub fn outlive(slot: Slot, apart: bool) -> Result<u64> {
    let (server, mut word) = (Endpoint::at(slot), Word::default());
    server.keep(LeaseMut::new(&mut word))?;
    if core::mem::take(&mut word) != WRITTEN {
        return Err(Errno::ENODATA);
    }
    let stale = Descriptor::new(Origin::Own, word.as_mut_ptr() as u64, word.len() as u64, true);
    let outcome = server.reuse(stale.start, stale.meta, apart);
    match u64::from_ne_bytes(*black_box(&word)) {
        0 => outcome.map(|()| 0),
        changed => Ok(changed),
    }
}
