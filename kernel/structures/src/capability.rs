//! Capabilities, and the chains along which they are derived and revoked.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::Error;
use tessera_abi::call::{Rights, Slot};
use tessera_guards::Guard;

/// One word, so that a call reads it whole without a lock:
///
/// | Bits | |
/// |---|---|
/// | 0 to 7 | for a route, the server's domain plus one |
/// | 8 to 11 | for one of the core's objects, the slot that it starts in plus one |
/// | 12, 13 | rights |
/// | 14 to 16 | how many times it has been derived |
/// | 17 to 27 | its parent's domain and slot |
/// | 32 to 63 | for a route, the interface |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capability(u64);

const MAX_DEPTH: u64 = 7;
const DERIVATION: u64 = 0x0fff_f000;

impl Capability {
    pub const EMPTY: Self = Self(0);

    pub fn route(server: usize, interface: u32, rights: Rights) -> Self {
        Self((server as u64 + 1) | u64::from(rights.bits()) << 12 | u64::from(interface) << 32)
    }

    pub fn object(kind: Slot, rights: Rights) -> Self {
        Self((u64::from(kind.0) + 1) << 8 | u64::from(rights.bits()) << 12)
    }

    /// The server's domain plus one, or 0 if this is not a route.
    #[inline(always)]
    pub fn server_tag(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub fn interface(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn is_object(self, kind: Slot) -> bool {
        (self.0 >> 8) & 0xf == u64::from(kind.0) + 1
    }

    pub fn rights(self) -> Rights {
        Rights::from_bits_truncate((self.0 >> 12) as u8)
    }

    fn depth(self) -> u64 {
        (self.0 >> 14) & MAX_DEPTH
    }

    fn parent(self) -> Option<Place> {
        (self.depth() != 0)
            .then_some((((self.0 >> 23) & 0x1f) as usize, Slot((self.0 >> 17) as u8 & 0x3f)))
    }
}

/// A domain and one of its slots.
pub type Place = (usize, Slot);

/// A domain's capabilities. Calls read it freely; those who change any table share one lock.
pub struct Table([AtomicU64; Slot::COUNT]);

impl Default for Table {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }
}

impl Table {
    /// Slot numbers wrap around, which reaches nothing that the domain does not hold.
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Capability {
        Capability(self.0[usize::from(slot.0) % Slot::COUNT].load(Relaxed))
    }

    pub fn set(&self, slot: Slot, capability: Capability) {
        self.0[usize::from(slot.0) % Slot::COUNT].store(capability.0, Relaxed);
    }

    pub fn holds(&self, kind: Slot) -> bool {
        (0..Slot::COUNT as u8).any(|slot| self.get(Slot(slot)).is_object(kind))
    }
}

/// Gives domain `to` a child of the capability at `from`, and returns its slot.
pub fn derive(
    tables: &[&Table],
    (domain, slot): Place,
    rights: Rights,
    to: usize,
) -> Result<Slot, Error> {
    let parent = tables[domain].get(slot);
    let may_grant = parent.rights().contains(rights | Rights::GRANT);
    if !Guard::Rights.allows(may_grant) || parent.depth() == MAX_DEPTH {
        return Err(Error::Denied);
    }
    if !rights.contains(Rights::INVOKE) || usize::from(slot.0) >= Slot::COUNT {
        return Err(Error::Invalid);
    }
    let mut slots = (Slot::FIRST_GRANTED.0..Slot::NONE.0).map(Slot);
    let free =
        slots.find(|&slot| tables[to].get(slot) == Capability::EMPTY).ok_or(Error::NoMemory)?;
    let derivation = u64::from(rights.bits()) << 12
        | (parent.depth() + 1) << 14
        | u64::from(slot.0) << 17
        | (domain as u64) << 23;
    tables[to].set(free, Capability(parent.0 & !DERIVATION | derivation));
    Ok(free)
}

/// Empties every descendant of the capability at `ancestor`.
pub fn revoke(tables: &[&Table], ancestor: Place) {
    for (domain, table) in tables.iter().enumerate() {
        for slot in (Slot::FIRST_GRANTED.0..Slot::NONE.0)
            .map(Slot)
            .filter(|&slot| table.get(slot).parent() == Some(ancestor))
        {
            revoke(tables, (domain, slot));
            table.set(slot, Capability::EMPTY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOT: Place = (0, Slot(9));

    fn tables() -> [Table; 3] {
        let tables: [Table; 3] = Default::default();
        tables[0].set(ROOT.1, Capability::route(2, 0xdead_beef, Rights::all()));
        tables
    }

    #[test]
    fn a_child_names_the_same_server_with_fewer_rights() {
        let tables = tables();
        let child = tables[1].get(derive(&tables.each_ref(), ROOT, Rights::INVOKE, 1).unwrap());
        assert_eq!(
            (child.server_tag(), child.interface(), child.rights()),
            (3, 0xdead_beef, Rights::INVOKE)
        );
    }

    #[test]
    fn only_a_capability_with_the_grant_right_has_children() {
        let tables = tables();
        let child = derive(&tables.each_ref(), ROOT, Rights::INVOKE, 1).unwrap();
        assert_eq!(derive(&tables.each_ref(), (1, child), Rights::INVOKE, 2), Err(Error::Denied));
        assert_eq!(
            derive(&tables.each_ref(), (1, Slot::NONE), Rights::INVOKE, 2),
            Err(Error::Denied)
        );
    }

    #[test]
    fn revoking_takes_all_descendants_and_nothing_else() {
        let owned = tables();
        let tables = owned.each_ref();
        let child = derive(&tables, ROOT, Rights::all(), 1).unwrap();
        let sibling = derive(&tables, ROOT, Rights::all(), 1).unwrap();
        let grandchild = derive(&tables, (1, child), Rights::all(), 2).unwrap();
        let nephew = derive(&tables, (1, sibling), Rights::INVOKE, 2).unwrap();
        let held = || {
            [ROOT, (1, child), (2, grandchild), (2, nephew)]
                .map(|(at, slot)| tables[at].get(slot) != Capability::EMPTY)
        };
        revoke(&tables, (1, child));
        assert_eq!(held(), [true, true, false, true]);
        revoke(&tables, ROOT);
        assert_eq!(held(), [true, false, false, false]);
    }

    #[test]
    fn a_chain_is_bounded() {
        let tables = tables();
        let next = |&place: &Place| {
            derive(&tables.each_ref(), place, Rights::all(), 1).ok().map(|slot| (1, slot))
        };
        assert_eq!(core::iter::successors(Some(ROOT), next).count() as u64, MAX_DEPTH + 1);
    }
}
