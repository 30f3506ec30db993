//! What an entry of a sealed page table may become, in Arm's format.
//!
//! One that leads to text can only be made invalid, and then what it was. Every other forbids EL1 to
//! execute anything below it, so the tables there need no watching.

pub const VALID: u64 = 1;
pub const PXN: u64 = 1 << 53;
/// With PXNTable, for an entry of any level: each kind ignores the other's bit.
pub const NO_TEXT: u64 = PXN | 1 << 59;
/// It would let an entry stand in for its neighbours.
const CONTIGUOUS: u64 = 1 << 52;

/// What to store when the core asks for `new` in place of `old`, unless that is refused.
pub fn change(old: u64, new: u64) -> Option<u64> {
    let leads_to_text = old != 0 && old & NO_TEXT == 0;
    match (leads_to_text, new) {
        // The rest of an invalid entry records what it may become again.
        (true, _) if new & VALID == 0 => Some(old & !VALID),
        (true, _) => Some(new).filter(|&new| new == old | VALID),
        (false, 0) => Some(0),
        (false, _) => Some(new & !CONTIGUOUS | NO_TEXT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: u64 = 0x0040_0000_4008_0783;

    #[test]
    fn text_can_be_unmapped_and_come_back_only_as_it_was() {
        let hidden = change(TEXT, 0).unwrap();
        assert_eq!((hidden & VALID, change(hidden, 0)), (0, Some(hidden)));
        for old in [TEXT, hidden] {
            assert_eq!(change(old, TEXT), Some(TEXT));
            assert!((1..64).all(|bit| change(old, TEXT ^ 1 << bit).is_none()));
        }
    }

    #[test]
    fn no_other_entry_can_come_to_lead_to_text() {
        let data = change(0, TEXT).unwrap();
        for old in [0, data] {
            for new in (0..64).map(|bit| TEXT ^ 1 << bit) {
                assert_eq!(change(old, new).unwrap() & (NO_TEXT | CONTIGUOUS), NO_TEXT);
            }
        }
        assert_eq!(change(data, 0), Some(0));
    }
}
