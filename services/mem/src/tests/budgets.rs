//! Budgets: who pays for what, and who is killed when one is full.

use core::sync::atomic::Ordering::Relaxed;

use tessera_runtime::account::{Account, Budget, Charge, Event, Kind};
use tessera_runtime::thread;

use super::*;

const OUTER: BudgetId = BudgetId(1);
const INNER: BudgetId = BudgetId(2);

/// Makes two budgets, one in the other, and returns the outer one.
fn limit(pages: u64) -> &'static Budget {
    account::model::grant();
    INNER.open(OUTER).unwrap();
    OUTER.open(BudgetId::ROOT).inspect(|it| it.limit.store(pages * PAGE, Relaxed)).unwrap()
}

fn act_as(process: Option<u16>, budget: BudgetId) {
    Account::at(thread::current().0).unwrap().assign(process, budget);
}

impl System {
    /// Becomes a new process in a budget, and stores to so many pages.
    fn member(&self, budget: BudgetId, pages: u64, adjustment: i64) -> (SpaceId, Result<()>) {
        act_as(None, budget);
        let space = self.mem.create(&[], 0, MMAP_TOP).unwrap();
        self.mem.configure(space, &Settings { adjustment, ..Settings::USUAL }).unwrap();
        Account::at(space.0).unwrap().describe(space, budget, false);
        act_as(Some(space.0 as u16), budget);
        let area = self.mem.map(space, 0, pages * PAGE, RW, PRIVATE, FILE, 0).unwrap();
        (space, (0..pages).try_for_each(|page| self.store(space, area + page * PAGE, 1)))
    }

    fn killed(&self) -> Vec<SpaceId> {
        self.proc.killed.lock().unwrap().clone()
    }

    fn end(&self, spaces: &[SpaceId]) {
        spaces.iter().for_each(|&space| _ = Memory::release(self.mem, space).unwrap());
    }
}

#[test]
fn each_page_is_paid_for_once_until_it_is_freed() {
    let (s, outer) = (System::new(), limit(1000));
    let (space, _) = s.member(INNER, 300, 0);
    let child = s.mem.fork(space).unwrap();
    s.mem.recount(OUTER).unwrap();
    assert_eq!(outer.used(Kind::Anonymous), 300 * PAGE);
    act_as(None, BudgetId::ROOT);
    s.end(&[space]);
    assert_eq!(outer.used(Kind::Anonymous), 300 * PAGE, "the child still has them");
    s.end(&[child]);
    assert_eq!((outer.total(), INNER.record().unwrap().total()), (0, 0));
}

#[test]
fn the_largest_within_the_full_budget_is_killed() {
    let (s, outer) = (System::new(), limit(1000));
    s.member(BudgetId::ROOT, 2000, 0).1.unwrap();
    let (large, _) = s.member(OUTER, 600, 0);
    s.member(INNER, 100, 0).1.unwrap();
    s.member(INNER, 500, 0).1.unwrap();
    assert_eq!(s.killed(), [large]);
    assert_eq!(outer.count(Event::Exhausted), 1);
}

#[test]
fn what_services_hold_counts_towards_badness() {
    let (s, _) = (System::new(), limit(1000));
    let (holder, _) = s.member(INNER, 100, 0);
    let _pipes = Charge::new(Kind::Pipes, 300 * PAGE_SIZE).unwrap();
    s.member(INNER, 300, 0).1.unwrap();
    s.member(INNER, 320, 0).1.unwrap();
    assert_eq!(s.killed(), [holder]);
}

#[test]
fn an_adjustment_is_a_share_of_the_limit() {
    let (s, _) = (System::new(), limit(1000));
    s.member(INNER, 100, 300).1.unwrap();
    let (large, _) = s.member(INNER, 600, 0);
    s.member(INNER, 400, 0).1.unwrap();
    assert_eq!(s.killed(), [large]);
}

#[test]
fn only_its_own_cache_is_reclaimed_and_before_anyone_is_killed() {
    let (s, outer) = (System::new(), limit(1000));
    for budget in [BudgetId::ROOT, INNER] {
        let mut frames = [Frame::NONE; 600];
        act_as(None, budget);
        s.mem.cache_allocate(&mut frames, false).unwrap();
        s.fs.reclaimable.lock().unwrap().extend(frames);
    }
    s.member(INNER, 800, 0).1.unwrap();
    let cached = outer.used(Kind::Cache) / PAGE;
    assert!(s.killed().is_empty() && (100..200).contains(&cached), "{cached} are left");
    assert_eq!(s.fs.reclaimable.lock().unwrap().len() as u64, 600 + cached);
}

#[test]
fn with_nobody_to_kill_the_limit_still_holds() {
    let (s, outer) = (System::new(), limit(100));
    assert_eq!(s.member(INNER, 200, OOM_EXEMPT).1, Err(FAULT_NO_MEMORY));
    assert!(s.killed().is_empty() && outer.excess(0) == 0);
}
