//! Granting and revoking, and the tokens that come and go with capabilities.

use std::collections::BTreeMap;

use proptest::prelude::*;
use tessera_hosted::machine::{self, CORE, DOMAINS, perform};
use tessera_mutator::holds;
use tessera_runtime::abi::Access;
use tessera_runtime::abi::call::{Op, Rights, Slot};
use tessera_runtime::abi::token::Table;

const MAX_DEPTH: usize = 7;
const INVOKE: u8 = Rights::INVOKE.bits();
const GRANT: u8 = Rights::GRANT.bits();
/// Those that have records as soon as the core has booted.
const TOKENS: [Table; 3] = [Table::Thread, Table::Counters, Table::PCache];

/// A domain and a slot.
type Place = (usize, u8);

#[derive(Clone, Copy)]
struct Capability {
    /// The slot that its first ancestor is in, which says what it is for.
    origin: u8,
    rights: u8,
    parent: Option<Place>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Grant { from: Place, rights: u8, route: u8 },
    Revoke(Place),
}

#[derive(Clone)]
struct Model(BTreeMap<Place, Capability>);

fn act<R>(domain: usize, action: impl FnOnce() -> R) -> R {
    if domain == CORE { action() } else { machine::inside(domain, action) }
}

/// The rights of each capability in each table.
fn observe() -> BTreeMap<Place, u8> {
    let inspect = |slot: u8| perform(Op::Inspect, &[slot.into()]).ok().map(|rights| rights as u8);
    let table = |domain| {
        let held = (0..Slot::COUNT as u8).filter_map(|slot| Some(((domain, slot), inspect(slot)?)));
        act(domain, || Vec::from_iter(held))
    };
    (0..DOMAINS).flat_map(table).collect()
}

impl Model {
    fn ancestors(&self, place: Place) -> impl Iterator<Item = Place> {
        std::iter::successors(self.0[&place].parent, |place| self.0[place].parent)
    }

    /// Returns the child's slot, unless it is refused.
    fn grant(&mut self, from: Place, rights: u8, route: u8) -> Option<u64> {
        let way = self.0.get(&(from.0, route))?.origin.checked_sub(Slot::FIRST_ROUTE.0)?;
        // The route after the last domain's is the pager's.
        let receiver = if usize::from(way) == DOMAINS { machine::TRUSTED } else { way.into() };
        let parent = *self.0.get(&from)?;
        let is_sound =
            parent.rights & GRANT != 0 && rights & INVOKE != 0 && rights & !parent.rights == 0;
        (is_sound && self.ancestors(from).count() < MAX_DEPTH).then_some(())?;
        let slot = (Slot::FIRST_GRANTED.0..Slot::NONE.0)
            .find(|&it| !self.0.contains_key(&(receiver, it)))?;
        self.0.insert((receiver, slot), Capability { rights, parent: Some(from), ..parent });
        Some(slot.into())
    }

    fn revoke(&mut self, ancestor: Place) -> Option<u64> {
        let before = self.clone();
        self.0.retain(|&place, _| before.ancestors(place).all(|it| it != ancestor));
        self.0.contains_key(&ancestor).then_some(0)
    }

    fn take(&mut self, step: Step) {
        let (domain, op, words, expected) = match step {
            Step::Grant { from, rights, route } => {
                (from.0, Op::Grant, [from.1, rights, route], self.grant(from, rights, route))
            }
            Step::Revoke(place) => (place.0, Op::Revoke, [place.1, 0, 0], self.revoke(place)),
        };
        assert_eq!(act(domain, || perform(op, &words.map(u64::from))).ok(), expected, "{step:?}");
    }

    fn check_tables(&self) {
        let expected = self.0.iter().map(|(&place, capability)| (place, capability.rights));
        assert_eq!(observe(), expected.collect());
    }

    fn check_tokens(&self) {
        for (domain, table) in (0..DOMAINS).flat_map(|domain| TOKENS.map(|table| (domain, table))) {
            let is_its = |(place, it): (&Place, &Capability)| {
                place.0 == domain && it.origin == table.capability().0
            };
            let holds = domain == CORE || self.0.iter().any(is_its);
            let may = |access| {
                tessera_hal::translate(machine::base(domain) + table.offset(), access).is_some()
            };
            let found = act(domain, || [Access::READ, Access::WRITE].map(may));
            assert_eq!(found, [holds, holds && table.writable()], "{table:?} in domain {domain}");
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (routes, granted) = (Slot::FIRST_ROUTE.0, Slot::FIRST_GRANTED.0);
    let with_tokens = prop::sample::select(TOKENS.map(|table| table.capability().0).to_vec());
    let slot = prop_oneof![3 => with_tokens, 6 => granted..granted + 3, 1 => routes..routes + 6, 1 => 0..70_u8];
    let place = (0..DOMAINS, slot).boxed();
    let rights = prop_oneof![6 => Just(INVOKE | GRANT), 1 => 0..5_u8];
    let route = prop_oneof![8 => routes..routes + DOMAINS as u8, 1 => 0..70_u8];
    let grant = (place.clone(), rights, route).prop_map(|(from, rights, route)| Step::Grant {
        from,
        rights,
        route,
    });
    prop::collection::vec(prop_oneof![6 => grant, 1 => place.prop_map(Step::Revoke)], 1..60)
}

#[test]
fn tables_and_tokens_follow_the_tree_of_grants() {
    machine::run(1, &[], || {
        core::model::let_unwind();
        let first = |(place, rights): (Place, u8)| {
            (place, Capability { origin: place.1, rights, parent: None })
        };
        let at_boot = Model(observe().into_iter().map(first).collect());
        holds(16, steps(), |steps| {
            for &(domain, slot) in at_boot.0.keys() {
                act(domain, || perform(Op::Revoke, &[slot.into()])).unwrap();
            }
            let mut model = at_boot.clone();
            for step in steps {
                model.take(step);
                model.check_tokens();
            }
            model.check_tables();
        });
    });
}
