//! What a twin gets of its container's controllers.

use super::card::*;
use super::*;
use crate::kernel::{DOORBELL, core};
use crate::twin::Twin;

const CARD: Unit = Unit(0);

fn twin_of(container: &mut Container) -> Option<Twin> {
    Twin::new(&DeviceRule::twin(2, 3, 1), std::slice::from_mut(container))
}

#[test]
fn a_twin_gets_one_page_of_registers_and_its_own_memory() {
    let (mut container, [card]) = container();
    container.allow_dma(CARD).unwrap();
    let mut twin = twin_of(&mut container).unwrap();
    card.writes.lock().clear();
    let Claim { regions, dma, .. } = twin.claim(CARD, &mut container).unwrap();
    let regions = regions.map(|it| (it.physical, it.len));
    assert_eq!(regions[..], [&[(u64::from(ADDRESS) + 4096, 4096)][..], &[(0, 0); 5]].concat());
    assert_eq!((dma.bus_address, dma.len), (32 << 20, 2 << 20));
    assert!(card.writes.lock().is_empty());
    assert_eq!(twin.claim(Unit(1), &mut container).err(), Some(Errno::ENODEV));
    assert!(Twin::new(&DeviceRule::twin(2, 4, 1), &mut [container]).is_none());
}

#[test]
fn the_last_vector_is_the_twins_and_needs_the_containers_to_be_on() {
    let (mut container, [card]) = container();
    let mut twin = twin_of(&mut container).unwrap();
    assert_eq!(container.connect(CARD, u32::MAX), Ok((0, 7)));
    let entry = &*Box::leak(Box::new(Bus::default()));
    core(|core| core.table = Some(entry));
    for _ in 0..2 {
        entry.add(0, &[0, 4, 8, 12].map(|offset| (offset, 1, !0)));
        assert_eq!(twin.connect(CARD, &mut container), Ok((0, 7)));
        let words = [0, 4, 8, 12].map(|offset| entry.read(offset));
        assert_eq!(words, [DOORBELL as u32, (DOORBELL >> 32) as u32, 100, 0]);
    }
    assert_eq!(core(|core| (core.messages.len(), core.mappings)), (2, 2));
    for (register, set, clear) in [(MSIX, 0, 1 << 31), (COMMAND, 0, 2), (POWER + 4, 3, 0)] {
        card.force(register, set, clear);
        assert_eq!(twin.connect(CARD, &mut container), Err(Errno::ENXIO));
        card.force(register, clear, set);
    }
}
