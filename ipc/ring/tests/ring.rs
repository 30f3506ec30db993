use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;

use tessera_ring::{Ring, ends_for};

fn drain<const S: usize, const Q: usize>(ring: &Ring<S, Q>, number: usize) -> Vec<usize> {
    let mut consumer = ring.consumer(number);
    std::iter::from_fn(|| consumer.pop().unwrap()).collect()
}

#[test]
fn a_queue_holds_every_index_in_order_for_many_cycles() {
    let ring = Ring::<32, 1>::new();
    for round in 0..100 {
        let indices: Vec<_> = (0..=round % 16).map(|nth| (nth * 7 + round) % 16).collect();
        indices.iter().for_each(|&index| ring.push(0, index).unwrap());
        assert_eq!(drain(&ring, 0), indices);
    }
}

#[test]
fn there_is_an_end_for_every_four_cores() {
    assert_eq!([1, 4, 5, 16].map(ends_for), [1, 1, 2, 4]);
}

#[test]
fn a_consumer_takes_from_its_own_queues_first_and_then_from_the_others() {
    let ring = Ring::<16, 4>::new();
    ring.set_tails(4);
    ring.set_heads(2);
    let mut consumer = ring.consumer(1);
    assert_eq!(consumer.pop(), Ok(None));
    (0..4).for_each(|producer| ring.push(producer, producer).unwrap());
    // Fewer tails leave nothing behind.
    ring.set_tails(1);
    let taken: Vec<_> = std::iter::from_fn(|| consumer.pop().unwrap()).collect();
    assert_eq!(taken, [1, 3, 0, 2]);
}

#[test]
fn a_queue_that_is_never_empty_does_not_starve_another() {
    let ring = Ring::<16, 2>::new();
    ring.set_tails(2);
    ring.set_heads(2);
    let mut consumer = ring.consumer(0);
    ring.push(0, 0).unwrap();
    assert_eq!(consumer.pop(), Ok(Some(0)));
    ring.push(1, 1).unwrap();
    let is_served = (0..100).any(|_| {
        ring.push(0, 0).unwrap();
        consumer.pop() == Ok(Some(1))
    });
    assert!(is_served);
}

/// Indices go round between a ring of free ones and a ring of full ones, while the numbers of ends
/// change. Each carries its producer, its queue and a number that rises.
#[test]
fn threads_lose_repeat_and_reorder_nothing() {
    const PRODUCERS: usize = 5;
    const EACH: usize = 60_000;
    type Small = Ring<16, 4>;
    let (free, full) = (Small::new(), Small::new());
    (0..Small::CAPACITY).for_each(|index| free.push(0, index).unwrap());
    let cells = [const { AtomicUsize::new(0) }; Small::CAPACITY];
    let counts: Vec<_> = (0..PRODUCERS * EACH).map(|_| AtomicUsize::new(0)).collect();
    let taken = AtomicUsize::new(0);
    let (free, full, cells, counts, taken) = (&free, &full, &cells, &counts, &taken);
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(200);
    let pause = move || {
        assert!(std::time::Instant::now() < deadline, "an index has been lost");
        thread::yield_now();
    };
    thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            scope.spawn(move || {
                let mut source = free.consumer(producer);
                for number in 0..EACH {
                    if number % 1000 == 0 {
                        full.set_tails((number / 1000 + producer) % 4 + 1);
                        full.set_heads(number / 1000 % 3 + 1);
                    }
                    let index = loop {
                        match source.pop().unwrap() {
                            Some(index) => break index,
                            None => pause(),
                        }
                    };
                    let queue = full.queue_of(producer);
                    let place = (&raw const *queue).addr() - (&raw const *full).addr();
                    cells[index].store(
                        (producer * EACH + number) * 4 + place / size_of_val(queue),
                        Relaxed,
                    );
                    queue.push(index).unwrap();
                }
            });
        }
        for number in 0..3 {
            scope.spawn(move || {
                let (mut source, mut last) = (full.consumer(number), [[None; 4]; PRODUCERS]);
                while taken.load(Relaxed) < counts.len() {
                    let Some(index) = source.pop().unwrap() else {
                        pause();
                        continue;
                    };
                    let cell = cells[index].load(Relaxed);
                    free.push(0, index).unwrap();
                    let (item, queue) = (cell / 4, cell % 4);
                    assert!(last[item / EACH][queue].replace(item) < Some(item), "out of order");
                    counts[item].fetch_add(1, Relaxed);
                    taken.fetch_add(1, Relaxed);
                }
            });
        }
    });
    assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
    assert_eq!((drain(full, 0).len(), drain(free, 0).len()), (0, Small::CAPACITY));
}

#[test]
fn operations_end_and_stay_in_range_whatever_a_peer_writes() {
    type Small = Ring<16, 2>;
    let (ring, is_over) = (Small::new(), AtomicBool::new(false));
    // SAFETY: a ring is atomic words, and padding that only this reaches.
    let words = unsafe { &*(&raw const ring).cast::<[AtomicU64; size_of::<Small>() / 8]>() };
    let scribble = |mut state: u64| {
        move || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let values = [0, 1, u64::MAX, u64::MAX >> 1, state, state >> 40, state >> 58];
            words[(state >> 33) as usize % words.len()]
                .store(values[(state >> 20) as usize % 7], SeqCst);
        }
    };
    let (mut found, mut jams) = (0, 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut scribble = scribble(1);
            while !is_over.load(Relaxed) {
                scribble();
                thread::yield_now();
            }
        });
        let (mut consumer, mut scribble) = (ring.consumer(0), scribble(2));
        for round in 0..2000 {
            if round % 20 == 0 {
                words.iter().for_each(|word| word.store(0, SeqCst));
            }
            scribble();
            jams += usize::from(ring.push(round, round).is_err());
            let index = consumer.pop().unwrap_or_default();
            found += usize::from(index.is_some());
            if index >= Some(Small::CAPACITY) {
                is_over.store(true, Relaxed);
                panic!("{index:?} is out of range");
            }
        }
        is_over.store(true, Relaxed);
    });
    assert!(found + jams > 0);
    words.iter().for_each(|word| word.store(u64::MAX - 1, SeqCst));
    assert!(ring.push(0, 0).is_err());
}
