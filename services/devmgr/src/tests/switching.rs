//! Moving between MSI-X, MSI and the wired line.

use super::card::*;
use super::*;
use crate::kernel::{DOORBELL, core};

const CARD: Unit = Unit(0);
const DOOR: [u32; 2] = [DOORBELL as u32, (DOORBELL >> 32) as u32];

fn entry(card: &Card, vector: u64) -> [u32; 4] {
    [0, 4, 8, 12].map(|offset| card.table.lock()[&(16 * vector + offset)])
}

#[test]
fn the_last_call_decides_and_nothing_is_taken_twice() {
    let (mut container, [card]) = container();
    for _ in 0..100 {
        assert_eq!(container.connect_message(CARD), Ok(0));
        assert_eq!((card.kinds(), core(|core| core.lines.len())), ([false, true, false], 0));
        assert_eq!(container.connect(CARD, 3), Ok((1, 3)));
        assert_eq!(card.kinds(), [true, false, false]);
        assert_eq!([container.connect(CARD, 0), container.connect(CARD, 0)], [Ok((4, 0)); 2]);
        assert_eq!(
            (card.kinds(), core(|core| core.lines.clone())),
            ([false, false, true], vec![(4, LINE)])
        );
    }
    assert_eq!(core(|core| (core.messages.clone(), core.mappings)), (vec![0..1, 1..4], 1));
}

#[test]
fn each_call_sets_the_hardware_up_again() {
    let (mut container, [card]) = container();
    for _ in 0..2 {
        container.write_config(CARD, EXPRESS + 8, 2, 1 << 15).unwrap();
        assert_eq!(container.connect(CARD, 2), Ok((0, 2)));
        assert_eq!(
            [0, 1].map(|it| entry(card, it)),
            [100, 101].map(|it| [DOOR[0], DOOR[1], it, 0])
        );
        // Its memory was on only for as long as that took.
        assert_eq!((card.kinds(), card.command()), ([true, false, false], 0x400));
        container.write_config(CARD, EXPRESS + 8, 2, 1 << 15).unwrap();
        assert_eq!(container.connect_message(CARD), Ok(2));
        assert_eq!([4, 8, 12, 16].map(|at| card.get(MSI + at)), [DOOR[0], DOOR[1], 102, 0]);
    }
}

#[test]
fn vectors_are_bounded_by_the_table_the_machine_and_the_first_call() {
    assert_eq!(container::<1>().0.connect(CARD, u32::MAX), Ok((0, 8)));
    let (mut container, [card]) = container();
    core(|core| core.spare_vectors = 0);
    assert_eq!(
        (container.connect(CARD, 8), container.connect_message(CARD)),
        (Ok((0, 0)), Err(Errno::ENOSPC))
    );
    assert_eq!(card.kinds(), [false, false, true]);
    core(|core| core.spare_vectors = 3);
    assert_eq!(
        [8, 8, 1].map(|most| container.connect(CARD, most)),
        [Ok((1, 2)), Ok((1, 2)), Ok((1, 1))]
    );
    assert_eq!([0, 1].map(|vector| entry(card, vector)[3]), [0, 1]);
}

#[test]
fn a_message_that_cannot_be_set_up_changes_nothing() {
    let (mut container, [card]) = container();
    container.connect(CARD, 0).unwrap();
    card.force(MSI, 0, 1 << 23);
    assert_eq!(container.connect_message(CARD), Err(Errno::ENXIO));
    container.write_config(CARD, POWER + 4, 2, 3).unwrap();
    assert_eq!(container.connect(CARD, 1), Err(Errno::EIO));
    assert_eq!((card.kinds(), core(|core| core.lines.len())), ([false, false, true], 1));
}

#[test]
fn a_line_is_bound_for_as_long_as_any_of_the_containers_devices_uses_it() {
    let (mut container, _) = container::<2>();
    assert_eq!([0, 1].map(|unit| container.connect(Unit(unit), 0)), [Ok((0, 0)); 2]);
    for (unit, lines) in [(0, 1), (0, 1), (1, 0)] {
        container.connect_message(Unit(unit)).unwrap();
        assert_eq!(core(|core| core.lines.len()), lines);
    }
}
