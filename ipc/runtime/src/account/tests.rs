//! Charges against the model of the two tokens.

use super::*;

const OUTER: BudgetId = BudgetId(1);
const INNER: BudgetId = BudgetId(2);
const MIB: usize = 1 << 20;

/// Makes the thread a new process's, in a budget within one that has this limit.
fn join(limit: u64) -> &'static Account {
    model::grant();
    INNER.open(OUTER).unwrap();
    OUTER.open(BudgetId::ROOT).unwrap().limit.store(limit, Relaxed);
    let process = Account::at(7).unwrap();
    process.open();
    Account::own().unwrap().assign(Some(7), INNER);
    process
}

fn totals() -> [u64; 2] {
    [OUTER, INNER].map(|id| id.record().unwrap().total())
}

#[test]
fn a_charge_returns_to_those_that_paid_wherever_the_thread_has_gone() {
    let process = join(u64::MAX);
    let charge = Charge::new(Kind::Pipes, 100).unwrap();
    assert_eq!((totals(), process.holder().held), ([100; 2], [0, 0, 100, 0, 0, 0]));
    Account::own().unwrap().assign(Some(8), OUTER);
    drop(charge);
    assert_eq!((totals(), process.holder().held), ([0; 2], [0; _]));
    assert_eq!(INNER.record().unwrap().peak.load(Relaxed), 100);
}

#[test]
fn a_charge_that_outlives_its_process_is_not_taken_from_the_next() {
    let process = join(u64::MAX);
    let old = Charge::new(Kind::Files, 100).unwrap();
    process.open();
    let _new = Charge::new(Kind::Files, 30).unwrap();
    drop(old);
    assert_eq!((totals(), process.holder().held[Kind::Files as usize]), ([30; 2], 30));
}

#[test]
fn a_limit_above_refuses_and_counts_it_there() {
    join(100);
    assert_eq!(take(Kind::Anonymous, 100, Credit::None), Ok(INNER));
    assert!(!was_refused());
    assert_eq!(take(Kind::Anonymous, 1, Credit::None), Err(Errno::ENOMEM));
    assert!(take_refusal() && !was_refused() && model::take_recalled().is_empty());
    assert_eq!([OUTER, INNER].map(|id| id.record().unwrap().count(Event::Full)), [1, 0]);
    assert_eq!(totals(), [100; 2]);
}

#[test]
fn credit_recalls_the_thread_and_ends_if_nothing_is_settled() {
    join(100);
    let first = Charge::new(Kind::Sockets, 2 * MIB).unwrap();
    assert!(!model::take_recalled().is_empty() && is_overdrawn());
    assert!(Charge::new(Kind::Sockets, 1).is_err());
    drop(first);
    take(Kind::Cache, 2 * MIB as u64, Credit::UntilReturn).unwrap();
    assert!(Charge::new(Kind::Sockets, 1).is_ok(), "what can be reclaimed ends no credit");
}

#[test]
fn a_services_own_thread_charges_a_successor_to_the_same_payer() {
    let process = join(u64::MAX);
    let old = Charge::new(Kind::Sockets, 10).unwrap();
    Account::own().unwrap().assign(None, BudgetId::ROOT);
    let _new = old.successor(Kind::Sockets, 40).unwrap();
    drop((old, Charge::new(Kind::Sockets, 5)));
    assert_eq!((totals(), process.holder().held[Kind::Sockets as usize]), ([40; 2], 40));
}

#[test]
fn a_restart_forgets_one_kind() {
    let process = join(u64::MAX);
    core::mem::forget(Charge::new(Kind::Sockets, 10));
    let _kept = Charge::new(Kind::Files, 3);
    forget(Kind::Sockets);
    assert_eq!((totals(), process.holder().held), ([3; 2], [0, 3, 0, 0, 0, 0]));
}

#[test]
fn a_cycle_of_parents_ends() {
    join(u64::MAX);
    OUTER.open(INNER).unwrap();
    assert!(!BudgetId(3).contains(INNER));
}

#[test]
fn a_tally_shows_each_writers_part_and_charges_no_budget() {
    let (first, second) = (join(u64::MAX), Account::at(8).unwrap());
    let shown = || [first, second].map(|it| it.holder().held[Kind::Shared as usize]);
    let mut tally = Tally::default();
    [10, 20].into_iter().for_each(|bytes| tally.grow(bytes));
    Account::own().unwrap().assign(Some(8), INNER);
    tally.grow(5);
    assert_eq!((shown(), totals()), ([30, 5], [0; 2]));
    tally.shrink(12);
    assert_eq!(shown(), [23, 0]);
    drop(tally);
    assert_eq!(shown(), [0; 2]);
}
