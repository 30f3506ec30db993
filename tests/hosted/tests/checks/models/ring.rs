//! The channels' ring, with room for two indices. Each index stands for a cell that its producer has written.
//!
//! They name no ordering: the ticket's and the slot's each stand in for the other here.

use tessera_hosted_ring::Ring;

use super::*;

type Small = Ring<4, 2>;

fn pop_some(ring: &Small, number: usize, tries: usize) -> Vec<usize> {
    let mut consumer = ring.consumer(number);
    (0..tries).filter_map(|_| consumer.pop().unwrap()).collect()
}

/// One that is about to begin its second cycle.
fn worn() -> &'static Small {
    let ring = pinned(Small::new());
    for _ in 0..3 {
        ring.push(0, 0).unwrap();
        assert_eq!(pop_some(ring, 0, 1), [0]);
    }
    ring
}

#[test]
fn a_consumer_gets_a_producers_indices_in_order_with_what_they_stand_for() {
    model::needing(&[], || {
        model::explore(Bounds { preemptions: 3, ..USUAL }, || {
            let (ring, cells) = (worn(), pinned([Plain::new(0), Plain::new(0)]));
            let produce = || {
                for index in [1, 0] {
                    cells[index].add(7);
                    ring.push(0, index).unwrap();
                }
            };
            let consume = move || {
                let taken = pop_some(ring, 0, 2);
                assert!(taken.iter().all(|&index| cells[index].get() == 7));
                taken
            };
            assert_eq!([together(produce, consume).1, pop_some(ring, 0, 3)].concat(), [1, 0]);
        });
    });
}

#[test]
fn two_producers_and_two_consumers_lose_and_repeat_nothing() {
    model::needing(&[], || {
        model::explore(Bounds { preemptions: 3, ..USUAL }, || {
            let ring = worn();
            let both = move |index| {
                ring.push(0, index).unwrap();
                pop_some(ring, index, 1)
            };
            let (first, second) = together(|| both(0), move || both(1));
            let mut all = [first, second, pop_some(ring, 0, 3)].concat();
            all.sort_unstable();
            assert_eq!(all, [0, 1]);
        });
    });
}

/// Both may take a ticket for one index. The later one then spoils the slot of the next.
#[test]
fn consumers_that_overtake_a_producer_lose_nothing_and_keep_the_order() {
    model::needing(&[], || {
        model::explore(USUAL, || {
            let ring = worn();
            ring.push(0, 0).unwrap();
            let other = model::spawn(2, move || pop_some(ring, 1, 1));
            let (own, ()) = together(|| pop_some(ring, 0, 2), move || ring.push(0, 1).unwrap());
            assert!(own.is_sorted());
            let mut all = [own, other.join().unwrap(), pop_some(ring, 0, 3)].concat();
            all.sort_unstable();
            assert_eq!(all, [0, 1]);
        });
    });
}

#[test]
fn nothing_is_left_behind_when_the_numbers_of_ends_change() {
    model::needing(&[], || {
        model::explore(USUAL, || {
            let ring = pinned(Small::new());
            let produce = || [0, 1].map(|index| ring.push(1, index).unwrap());
            let reshape = move || {
                ring.set_tails(2);
                ring.set_heads(2);
                let taken = pop_some(ring, 0, 1);
                ring.set_tails(1);
                taken
            };
            let mut all = [together(produce, reshape).1, pop_some(ring, 0, 3)].concat();
            all.sort_unstable();
            assert_eq!(all, [0, 1]);
        });
    });
}
