//! `cargo bench -p tessera-ring`: the ring beside crossbeam's `ArrayQueue`. Each thread takes an index
//! and puts it back, over and over.

use std::thread;
use std::time::Instant;

use crossbeam_queue::ArrayQueue;
use tessera_ring::{Ring, ends_for};

type Indices = Ring<128, 4>;

const PAIRS: usize = 4_000_000;
const RUNS: usize = 7;

/// The median nanoseconds for each pair. `make` gives each thread its step, which says whether it found an index.
fn measure<S: FnMut() -> bool>(threads: usize, make: impl Fn(usize) -> S + Sync) -> f64 {
    let run = |_| {
        let start = Instant::now();
        thread::scope(|scope| {
            for number in 0..threads {
                let make = &make;
                scope.spawn(move || {
                    let mut step = make(number);
                    for _ in 0..PAIRS / threads {
                        while !step() {
                            thread::yield_now();
                        }
                    }
                });
            }
        });
        start.elapsed()
    };
    let mut times: [_; RUNS] = std::array::from_fn(run);
    times.sort();
    times[RUNS / 2].as_nanos() as f64 / PAIRS as f64
}

fn ring(threads: usize, ends: usize) -> f64 {
    let ring = &Indices::new();
    ring.set_tails(ends);
    ring.set_heads(ends);
    (0..Indices::CAPACITY).for_each(|index| ring.push(index, index).expect("nobody scribbles"));
    measure(threads, |number| {
        let mut consumer = ring.consumer(number);
        move || matches!(consumer.pop(), Ok(Some(index)) if ring.push(number, index).is_ok())
    })
}

fn crossbeam(threads: usize) -> f64 {
    let queue = &ArrayQueue::new(2 * Indices::CAPACITY);
    (0..Indices::CAPACITY).for_each(|index| queue.push(index).expect("it has room"));
    measure(threads, |_| move || queue.pop().is_some_and(|index| queue.push(index).is_ok()))
}

fn main() {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    println!("Nanoseconds for each pop and push, of all threads together, on {cores} cores\n");
    println!("threads     ring  ring, a queue each  ArrayQueue");
    for threads in [1, 2, 4, 8, 16] {
        let (usual, apart) = (ring(threads, ends_for(threads)), ring(threads, threads));
        println!("{threads:7} {usual:8.1} {apart:19.1} {:11.1}", crossbeam(threads));
    }
}
