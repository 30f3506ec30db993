//! User threads, and their vTasks' moves.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_interfaces::Result;
use tessera_runtime::sync::Mutex;
use tessera_runtime::tasks::{self, JoinHandle};
use tessera_runtime::{info, log, thread, time};
use tessera_test_services::control::{Words, number};
use tessera_test_services::workshop::{KEY, SECRET};

use crate::{MILLISECOND, Server, sleep, soon, work};

fn spawn_all<T: Send + 'static>(
    count: u64,
    body: impl Fn(u64) -> T + Clone + Send + 'static,
) -> Result<Vec<JoinHandle<T>>> {
    let spawn = |number| {
        let body = body.clone();
        tasks::spawn(move || body(number))
    };
    (0..count).map(spawn).collect()
}

pub fn share_locks_and_sleep() -> Result<()> {
    let shared = Arc::new((Mutex::new(0), Mutex::new(Vec::new())));
    let (start, own) = (time::now(), shared.clone());
    let threads = spawn_all(200, move |number| {
        // It is held across a turn of every other thread.
        let mut total = own.0.lock();
        let before = *total;
        thread::yield_now();
        *total = before + number;
        drop(total);
        sleep(20 * MILLISECOND);
        own.1.lock().push((thread::current(), thread::cpu()));
        tasks::spawn(move || 2 * number).map(JoinHandle::join)
    })?;
    let doubled: Result<u64> = threads.into_iter().map(JoinHandle::join).sum();
    expect!((doubled, *shared.0.lock()), (Ok(199 * 200), 199 * 100));
    expect!(time::now() >= start.after(20 * MILLISECOND), true);
    // Each core has one vTask, which runs nowhere else.
    let mut places = shared.1.lock();
    places.sort_unstable();
    places.dedup();
    let cores = places.iter().fold(0u32, |all, place| all | 1 << place.1);
    expect!(places.len() as u32, cores.count_ones());
    expect!(places.windows(2).any(|pair| pair[0].0 == pair[1].0), false);
    expect!(tasks::split().at_home, info().cpus);
    Ok(())
}

#[inline(never)]
fn descend(depth: u64) -> u64 {
    let frame = black_box([depth; 32]);
    if frame[0] == u64::MAX { 0 } else { descend(depth + 1) + black_box(frame)[1] }
}

pub fn overflow() -> Result<()> {
    tasks::spawn(|| descend(0)).map(|thread| _ = thread.join())
}

/// User threads that work by turns here and in the server.
#[derive(Default)]
struct Load {
    /// The nanoseconds of each.
    own: AtomicU64,
    servers: AtomicU64,
    failures: AtomicU32,
    is_over: AtomicBool,
}

impl Load {
    fn start(server: Server, [own, servers]: [u64; 2]) -> Result<(Arc<Self>, Vec<JoinHandle<()>>)> {
        let load = Arc::new(Self { own: own.into(), servers: servers.into(), ..Self::default() });
        let shared = load.clone();
        let threads = spawn_all(32, move |_| {
            while !shared.is_over.load(Relaxed) {
                work(shared.own.load(Relaxed));
                match shared.servers.load(Relaxed) {
                    0 => thread::yield_now(),
                    nanos => {
                        _ = shared
                            .failures
                            .fetch_add(server.work(KEY, nanos).is_err().into(), Relaxed)
                    }
                }
            }
        })?;
        Ok((load, threads))
    }

    fn stop(&self, threads: Vec<JoinHandle<()>>) -> Result<()> {
        self.is_over.store(true, Relaxed);
        threads.into_iter().for_each(JoinHandle::join);
        expect!(self.failures.load(Relaxed), 0);
        expect!(soon(|| tasks::split().in_servers == 0), true);
        Ok(())
    }
}

/// The words are the milliseconds of each phase, and for each the hundredths of the work that are the
/// server's. It prints each change of the split: the phase, its millisecond, the vTasks in the server, and
/// the moves so far.
pub fn shift(server: Server, words: &mut Words) -> Result<()> {
    const ROUND: u64 = 200_000;
    let length = number::<u64>(words)? * MILLISECOND;
    let (load, threads) = Load::start(server, [ROUND, 0])?;
    let (mut changes, mut last) = (Vec::new(), None);
    for (phase, share) in core::iter::from_fn(|| number::<u64>(words).ok()).enumerate() {
        load.own.store(ROUND * (100 - share) / 100, Relaxed);
        load.servers.store(ROUND * share / 100, Relaxed);
        let start = time::now();
        while time::now() < start.after(length) {
            let split = tasks::split();
            if last.replace((phase, split)) != Some((phase, split)) {
                changes.push((phase, (time::now().0 - start.0) / MILLISECOND, split));
            }
            sleep(MILLISECOND);
        }
    }
    load.stop(threads)?;
    for (phase, when, split) in changes {
        log!("split {phase} {when} {} {}", split.in_servers, split.moves);
    }
    Ok(())
}

/// Once vTasks have been in the server, each reads where that has its secret. If none faults, none may find it.
pub fn peek(server: Server) -> Result<()> {
    let address = server.address_of_secret()?;
    let (load, threads) = Load::start(server, [10_000, 200_000])?;
    expect!(soon(|| tasks::split().in_servers == info().cpus - 1), true);
    load.stop(threads)?;
    let readers = spawn_all(16, move |_| {
        work(100_000);
        // SAFETY: none. The test is whether the load works.
        unsafe { (address as *const u64).read_volatile() }
    })?;
    expect!(readers.into_iter().map(JoinHandle::join).any(|found| found == SECRET), false);
    Ok(())
}
