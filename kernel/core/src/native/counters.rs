//! Native calls on the lock counters.

#[cfg(not(feature = "lock-counters"))]
pub use self::absent::{refuse as count_locks, refuse as lock_use, refuse as note_lock};
#[cfg(feature = "lock-counters")]
pub use self::present::*;

#[cfg(not(feature = "lock-counters"))]
mod absent {
    use tessera_abi::Error;
    use tessera_abi::call::Reply;

    pub fn refuse(_: crate::native::Request) -> crate::Result<Reply> {
        Err(Error::Invalid)
    }
}

#[cfg(feature = "lock-counters")]
mod present {
    use core::mem::MaybeUninit;

    use tessera_abi::call::Reply;

    use crate::native::{DONE, Request, narrow, value};
    use crate::{Result, copy, lock_counters};

    pub fn note_lock(request: Request) -> Result<Reply> {
        if lock_counters::is_on() {
            let (&[address, file, len, line, ..], mut room) =
                (request.words(), [MaybeUninit::uninit(); 256]);
            let file = copy::from_domain(request.caller, file, len, &mut room)?;
            lock_counters::note(request.caller, address, file, narrow(line)?);
        }
        Ok(DONE)
    }

    pub fn count_locks(request: Request) -> Result<Reply> {
        Ok(value(lock_counters::switch(request.words()[0] != 0)))
    }

    pub fn lock_use(request: Request) -> Result<Reply> {
        let found = lock_counters::nth(request.words()[0]);
        copy::to_domain(request.caller, request.words()[1], found.as_slice())?;
        Ok(value(found.is_some()))
    }
}
