//! What becomes of a container's functions when it ends.

use super::card::*;
use super::*;
use crate::kernel::core;

const CARD: Unit = Unit(0);
const PENDING: u32 = 1 << 21;

/// Lets time pass until its functions are ready, and returns that time in milliseconds.
fn recover(container: &mut Container) -> u64 {
    while let Some(later) = container.recover() {
        core(|core| core.now = later.0);
    }
    assert!(!container.is_stopped);
    core(|core| core.now) / MILLISECOND
}

#[test]
fn a_native_drivers_function_falls_silent_and_is_not_reset() {
    for vectors in [0, 2] {
        let (mut container, [card]) = container();
        let answer = container.connect(CARD, vectors);
        container.allow_dma(CARD).unwrap();
        container.stop().unwrap();
        assert_eq!((card.kinds(), card.command()), ([false; 3], 0x402));
        assert!(core(|core| core.lines.is_empty()));
        assert_eq!((recover(&mut container), card.resets.lock().len()), (0, 0));
        assert_eq!(container.connect(CARD, vectors), answer);
        assert_eq!(core(|core| core.lines.len()), usize::from(vectors == 0));
        container.stop().unwrap();
    }
}

#[test]
fn configured_functions_reset_together_from_the_moment_of_the_end() {
    let (mut container, cards) = container::<3>();
    for unit in (0..3).map(Unit) {
        container.write_config(unit, COMMAND, 2, 6).unwrap();
        container.connect_message(unit).unwrap();
    }
    cards.iter().for_each(|card| card.writes.lock().clear());
    container.stop().unwrap();
    let written = cards.map(|card| card.writes.lock().len());
    // A second end, before the reset is over, does not begin another.
    core(|core| core.now = 99 * MILLISECOND);
    assert!(container.recover().is_some());
    container.stop().unwrap();
    assert_eq!(cards.map(|card| card.writes.lock().len()), written);
    assert_eq!(recover(&mut container), 100);
    for (card, unit) in cards.into_iter().zip(0..) {
        container.claim(Unit(unit)).unwrap();
        assert_eq!((card.resets.lock().clone(), card.command()), (vec![0], 0x402));
        assert_eq!((card.get(0x10), card.kinds()), (ADDRESS | 4, [false; 3]));
    }
}

#[test]
fn a_reset_waits_for_the_function_to_wake_and_for_its_transactions() {
    let (mut container, [asleep, busy]) = container();
    container.write_config(Unit(0), POWER + 4, 2, 3).unwrap();
    container.write_config(Unit(1), OWN, 4, 1).unwrap();
    busy.force(EXPRESS + 8, PENDING, 0);
    container.stop().unwrap();
    assert_eq!(recover(&mut container), 200);
    assert_eq!([asleep, busy].map(|card| card.resets.lock()[0] / MILLISECOND), [10, 100]);
}

#[test]
fn a_slow_function_gets_a_second_and_then_cannot_be_claimed() {
    for (takes, waited, claim) in [(300, 300, None), (5000, 1000, Some(Errno::EIO))] {
        let (mut container, [card]) = container();
        core(|core| core.now = 0);
        *card.reset_time.lock() = takes * MILLISECOND;
        container.write_config(CARD, OWN, 4, 1).unwrap();
        container.stop().unwrap();
        assert_eq!((recover(&mut container), container.claim(CARD).err()), (waited, claim));
    }
}

#[test]
fn a_function_without_a_reset_gets_back_what_is_devmgrs() {
    let (mut container, [card]) = container();
    card.lose_reset();
    container.write_config(CARD, EXPRESS + 8, 2, 0x5000).unwrap();
    container.write_config(CARD, COMMAND, 2, 0x44).unwrap();
    container.stop().unwrap();
    assert_eq!(recover(&mut container), 0);
    container.claim(CARD).unwrap();
    assert_eq!(
        (card.command(), card.get(EXPRESS + 8), card.resets.lock().len()),
        (0x402, 0x2020, 0)
    );
}
