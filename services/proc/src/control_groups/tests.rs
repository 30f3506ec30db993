//! The hierarchy's rules and the count of tasks, played out on one table.

use linux_raw_sys::general::SIGCHLD;
use tessera_runtime::account::{self, Charge, Kind};
use tessera_runtime::{Instant, ThreadId};

use super::*;
use crate::tests::{THREAD, World};

const NONE: Controllers = Controllers::empty();

/// A group that has every controller, and one within it.
fn nested() -> (World, GroupId, GroupId) {
    account::model::grant();
    let mut world = World::new();
    world.table.delegate(ROOT, Controllers::all(), NONE).unwrap();
    let outer = world.table.hierarchy.create(ROOT).unwrap();
    let inner = world.table.hierarchy.create(outer).unwrap();
    (world, outer, inner)
}

fn tasks(world: &World, id: GroupId) -> u64 {
    world.table.control_group_status(id).unwrap().tasks
}

#[test]
fn a_limit_above_counts_threads_and_zombies() {
    let (mut world, outer, inner) = nested();
    world.table.hierarchy.limit_tasks(outer, 3).unwrap();
    world.table.migrate(Pid(2), ROOT, inner).unwrap();
    let (thread, child) = (world.clone(2, THREAD), world.clone(2, SIGCHLD));
    world.exit(child, 0);
    assert_eq!(world.try_clone(2, SIGCHLD), Err(Errno::EAGAIN));
    world.exit(thread, 0);
    assert_eq!(tasks(&world, outer), 2);
    world.table.migrate(Pid(2), inner, ROOT).unwrap();
    world.table.remove_control_group(inner).unwrap();
    assert_eq!(tasks(&world, outer), 1);
    world.table.reap(Pid(child), Default::default());
    assert_eq!(tasks(&world, outer), 0);
}

#[test]
fn memory_is_handed_down_only_by_a_group_without_processes() {
    let (World { mut table, .. }, outer, inner) = nested();
    table.migrate(Pid(2), ROOT, outer).unwrap();
    assert_eq!(table.delegate(outer, Controllers::MEMORY, NONE), Err(Errno::EBUSY));
    assert_eq!(table.delegate(inner, Controllers::MEMORY, NONE), Err(Errno::ENOENT));
    assert_eq!(table.migrate(Pid(2), outer, inner), Ok(None));
    assert_eq!(table.delegate(outer, Controllers::MEMORY, NONE), Ok([SpaceId(1)].into()));
    assert_eq!(table.migrate(Pid(2), inner, outer), Err(Errno::EBUSY));
    assert_eq!(table.delegate(ROOT, NONE, Controllers::MEMORY), Err(Errno::EBUSY));
}

#[test]
fn a_budget_is_reused_only_once_it_is_empty() {
    let (World { mut table, .. }, ..) = nested();
    let fresh = |table: &mut Table| {
        let id = table.hierarchy.create(ROOT).unwrap();
        (id, table.hierarchy.budget_of(id))
    };
    let (id, budget) = fresh(&mut table);
    table.migrate(Pid(2), ROOT, id).unwrap();
    let charge = Charge::to(ThreadId(2), Kind::Pipes, 1);
    table.migrate(Pid(2), id, ROOT).unwrap();
    table.remove_control_group(id).unwrap();
    assert_ne!(fresh(&mut table).1, budget);
    drop(charge);
    assert_eq!(fresh(&mut table).1, budget);
}

#[test]
fn threads_of_an_idle_group_must_ask_before_they_run() {
    let (mut world, outer, inner) = nested();
    world.table.limit_cpu(outer, 10_000_000, 100_000_000, Instant(0)).unwrap();
    world.table.review_quotas(Instant(100_000_000));
    assert_eq!(world.table.hierarchy.next_look(), Instant::NEVER);
    world.table.migrate(Pid(2), ROOT, inner).unwrap();
    let child = world.clone(2, SIGCHLD);
    assert_eq!(account::model::take_recalled(), [2, child].map(ThreadId));
    assert_eq!(world.table.throttled_until(ThreadId(2), Instant(200_000_000)), None);
    assert_ne!(world.table.hierarchy.next_look(), Instant::NEVER);
}

#[test]
fn nesting_ends_where_budgets_would() {
    let (World { mut table, .. }, ..) = nested();
    let deeper = |&id: &GroupId| table.hierarchy.create(id).ok();
    assert_eq!(core::iter::successors(Some(ROOT), deeper).count() - 1, MAX_DEPTH);
}
