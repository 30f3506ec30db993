//! Calls over a channel that both ends treat well. One that has gone by RPC is served on its own thread.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_runtime::abi::call::DEFAULT_PRIORITY;
use tessera_runtime::abi::token::Counters;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut, ThreadId, info, log, thread, time, token};
use tessera_test_services::workshop::KEY;

use crate::{Server, soon};

pub fn is_posted(served_by: Result<ThreadId>) -> Result<bool> {
    served_by.map(|it| it != thread::current())
}

/// Runs `body` on so many of the core's threads at once, and gives the first error.
pub fn on_threads(
    count: u64,
    body: impl Fn(u64) -> Result<()> + Copy + Send + 'static,
) -> Result<()> {
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    for number in 0..count {
        let outcomes = outcomes.clone();
        thread::spawn(DEFAULT_PRIORITY, move || {
            let outcome = body(number);
            outcomes.lock().push(outcome);
        })?;
    }
    expect!(soon(|| outcomes.lock().len() as u64 == count), true);
    outcomes.lock().iter().copied().collect()
}

pub fn words(server: Server) -> Result<()> {
    expect!(is_posted(server.thread()), Ok(true));
    for round in 0..500 {
        expect!(server.subtract(u64::MAX, round), Ok(!round));
    }
    expect!(server.digits(1, 2, 3, 4, 5, 6, 7, 8), Ok((12_345_678, 8)));
    expect!(server.refuse(Errno::ENOSPC.0), Err(Errno::ENOSPC));
    Ok(())
}

pub fn leases(server: Server) -> Result<()> {
    let mut reversed = [9; 5];
    expect!(is_posted(server.reverse(b"abc", &mut reversed)), Ok(true));
    expect!(&reversed, b"cba\0\0");
    // The second is too long for the channel's buffers.
    for (len, fits) in [(100_000, true), (1_000_000, false)] {
        let mut bytes = vec![1; len];
        expect!(is_posted(server.stripe(LeaseMut::new(&mut bytes), 5000, 7)), Ok(fits));
        expect!(
            (0..len).find(|&at| bytes[at] != if at % 5000 == 0 { 7 } else { 1 }),
            None::<usize>
        );
        let (sum, served_by) = server.sum(Lease::new(&bytes))?;
        expect!(
            (sum, is_posted(Ok(ThreadId(served_by)))),
            ((len + len / 5000 * 6) as u64, Ok(fits))
        );
    }
    // Neighbouring writes count as one, but there is a limit to others.
    let mut bytes = [0; 2000];
    expect!(server.stripe(LeaseMut::new(&mut bytes), 1, 7).map(|_| bytes == [7; _]), Ok(true));
    expect!(server.stripe(LeaseMut::new(&mut bytes), 2, 8), Err(Errno::EOVERFLOW));
    Ok(())
}

/// There are more threads than entries.
pub fn crowd(server: Server) -> Result<()> {
    on_threads(80, move |number| {
        for round in 0..20 {
            expect!(server.subtract(number << 32, round), Ok((number << 32).wrapping_sub(round)));
            let mut reversed = [0; 2];
            server.reverse(&[number as u8, round as u8], &mut reversed)?;
            expect!(reversed, [round as u8, number as u8]);
        }
        Ok(())
    })
}

pub fn gather(server: Server) -> Result<()> {
    on_threads(12, move |_| server.gather(KEY, 12))
}

/// Prints how many calls it made, and the traps, interrupts, switches and nanoseconds of all cores meanwhile.
pub fn busy(server: Server) -> Result<()> {
    const CALLS: u64 = 100_000;
    let read = || {
        let cores = (0..info().cpus).filter_map(token::record::<Counters>);
        cores.fold([0, 0, 0, time::now().0], |[traps, interrupts, switches, now], core| {
            let [a, b, c] =
                [&core.traps, &core.interrupts, &core.context_switches].map(|it| it.load(Relaxed));
            [traps + a, interrupts + b, switches + c, now]
        })
    };
    let calls = |count| (0..count).try_for_each(|round| server.subtract(round, 1).map(drop));
    calls(1000)?;
    let before = read();
    calls(CALLS)?;
    let after = read();
    let [traps, interrupts, switches, nanos] = core::array::from_fn(|it| after[it] - before[it]);
    log!("busy {CALLS} {traps} {interrupts} {switches} {nanos}");
    Ok(())
}
