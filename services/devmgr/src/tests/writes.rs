//! What a container's writes to configuration space do.

use super::card::*;
use super::*;

const CARD: Unit = Unit(0);

#[test]
fn a_write_has_exactly_the_size_that_was_asked() {
    let (mut container, [card]) = container();
    card.writes.lock().clear();
    for (offset, size, value) in [(OWN, 4, 0x1111_1111), (OWN + 1, 1, 0xf22), (OWN + 2, 2, 0x3333)]
    {
        container.write_config(CARD, offset, size, value).unwrap();
    }
    assert_eq!(card.get(OWN), 0x3333_2211);
    assert_eq!(*card.writes.lock(), [(OWN, 4), (OWN + 1, 1), (OWN + 2, 2)]);
    for (offset, size) in
        [(OWN, 0), (OWN, 3), (OWN, 8), (OWN + 1, 2), (OWN + 2, 4), (4096, 1), (u32::MAX, 1)]
    {
        assert_eq!(container.write_config(CARD, offset, size, 0), Err(Errno::EINVAL));
    }
    assert_eq!(container.write_config(Unit(1), OWN, 4, 0), Err(Errno::ENODEV));
}

#[test]
fn the_status_loses_only_the_bits_that_are_written() {
    let (mut container, [card]) = container();
    card.force(COMMAND, 0xf900 << 16, 0);
    let mut status_after = |offset, size, value| {
        container.write_config(CARD, offset, size, value).unwrap();
        card.get(COMMAND) >> 24
    };
    assert_eq!([status_after(4, 2, 6), status_after(4, 1, 2), status_after(5, 1, 4)], [0xf9; 3]);
    assert_eq!(status_after(7, 1, 0x80), 0x79);
    assert_eq!(status_after(6, 2, 0x4000), 0x39);
    assert_eq!(status_after(4, 4, 0x2000_0002), 0x19);
    assert_eq!(card.command(), 0x402);
}

#[test]
fn the_command_register_turns_on_memory_and_dma_and_never_ports() {
    let (mut container, [card]) = container();
    let mut command_after = |offset, size, value| {
        container.write_config(CARD, offset, size, value).unwrap();
        card.command()
    };
    assert_eq!(command_after(4, 2, 0xffff), 0x456);
    assert_eq!(command_after(5, 1, 0), 0x456);
    assert_eq!(command_after(4, 2, 2), 0x402);
    assert_eq!(command_after(4, 2, 0), 0x400);
}

#[test]
fn the_line_obeys_its_bit_only_while_it_is_connected() {
    let (mut container, [card]) = container();
    container.connect(CARD, 0).unwrap();
    for command in [0x402, 2] {
        container.write_config(CARD, COMMAND, 2, command).unwrap();
        assert_eq!(card.command(), command);
    }
    container.connect_message(CARD).unwrap();
    container.write_config(CARD, COMMAND, 2, 2).unwrap();
    assert_eq!(card.command(), 0x402);
}

#[test]
fn what_moves_registers_or_makes_interrupts_is_refused_and_its_neighbours_are_not() {
    let (mut container, [card]) = container();
    let guarded =
        [MSI..MSI + 24, MSIX..MSIX + 12, ATS..ATS + 8, SRIOV..SRIOV + 64, BARS..BARS + 52];
    for offset in 0x40..4096 {
        card.writes.lock().clear();
        let is_guarded = guarded.iter().any(|range| range.contains(&offset));
        let outcome = container.write_config(CARD, offset, 1, 0);
        assert_eq!(outcome.err(), is_guarded.then_some(Errno::EPERM), "{offset:#x}");
        assert_eq!(card.writes.lock().is_empty(), is_guarded, "{offset:#x}");
    }
    // The payload size stays, and no other function's id may be used.
    container.write_config(CARD, EXPRESS + 8, 2, 0x52df).unwrap();
    assert_eq!(card.get(EXPRESS + 8), 0x503f);
    container.write_config(CARD, 0xc, 4, 0x4000_2010).unwrap();
    assert_eq!(card.get(0xc), 0x2010);
}

/// The card itself checks, at each write, that it does not answer at another address.
#[test]
fn no_writes_make_a_function_answer_elsewhere() {
    let (mut container, [card]) = container();
    let places = [4, 4, 5, 0x10, 0x12, 0x14, 0x30, POWER + 4, EXPRESS + 8, EXPRESS + 9, MSI, MSIX];
    let mut random = 1u64;
    for _ in 0..20_000 {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (offset, size) = (places[(random >> 16) as usize % 12], 1 << ((random >> 28) % 3));
        let _ = container.write_config(CARD, offset, size, (random >> 32) as u32);
        assert_eq!(card.kinds()[..2], [false; 2]);
        assert!(card.command() == 0 || !card.kinds()[2], "it is on, and so is its line");
    }
    assert!(card.resets.lock().len() > 100);
}

#[test]
fn after_a_reset_of_its_own_making_the_bars_come_back_first() {
    let resets: [&[_]; 2] = [&[(EXPRESS + 8, 1 << 15)], &[(POWER + 4, 3), (POWER + 4, 0)]];
    for (writes, (offset, value)) in resets.into_iter().zip([(COMMAND, 2), (0x10, u32::MAX)]) {
        let (mut container, [card]) = container();
        writes.iter().for_each(|&(at, value)| container.write_config(CARD, at, 2, value).unwrap());
        assert_eq!(card.get(0x10), 4);
        container.write_config(CARD, offset, 4, value).unwrap();
        assert_eq!(card.get(0x10), ADDRESS | 4);
    }
}

#[test]
fn a_function_that_is_still_resetting_stays_off() {
    let (mut container, [card]) = container();
    *card.reset_time.lock() = MILLISECOND;
    container.write_config(CARD, EXPRESS + 8, 2, 1 << 15).unwrap();
    assert_eq!(container.write_config(CARD, COMMAND, 2, 6), Err(Errno::EIO));
    kernel::core(|core| core.now += MILLISECOND);
    assert_eq!(card.command(), 0);
}

#[test]
fn a_reset_that_ends_in_the_middle_of_a_call_turns_nothing_on() {
    let calls: [fn(&mut Container) -> Result<()>; 6] = [
        |it| it.connect(CARD, 0).map(drop),
        |it| it.connect(CARD, 2).map(drop),
        |it| it.connect_message(CARD).map(drop),
        |it| it.write_config(CARD, COMMAND, 2, 2),
        |it| it.write_config(CARD, COMMAND + 1, 1, 0),
        Container::stop,
    ];
    for (reads, call) in (0..30).flat_map(|reads| calls.map(|call| (reads, call))) {
        let (mut container, [card]) = container();
        (*card.reset_time.lock(), *card.read_time.lock()) = (reads, 1);
        container.write_config(CARD, EXPRESS + 8, 2, 1 << 15).unwrap();
        let _ = call(&mut container);
        assert_eq!(card.command() & 4, 0, "it does DMA after {reads} reads");
    }
}
