//! Linux's rules for families of processes, played out on one table.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::*;
use linux_raw_sys::ptrace::{PTRACE_CONT, PTRACE_SEIZE};
use tessera_interfaces::debugging::{Reason, Registers};
use tessera_interfaces::processes::{IdChange, Persona, TimerSetting};
use tessera_interfaces::signals::{Action, Delivery, Next, SignalInfo};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Instant, SpaceId, ThreadId};
use zerocopy::FromZeros;

use crate::clone::Recruit;
use crate::signal::{Signal, Step};
use crate::table::{INIT, Table};
use crate::timers::Kind;

pub const THREAD: u32 = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;
pub const HANDLER: u64 = 0x1000;

/// Each thread's `ThreadId` is the tid that it started with.
pub struct World {
    pub table: Table,
    last: u32,
}

fn recruit(id: u32) -> Recruit {
    Recruit { id: ThreadId(id), persona: Box::leak(Box::new(Persona::new_zeroed())) }
}

impl World {
    /// Process 1 and its child, process 2, which leads a session.
    pub fn new() -> Self {
        let mut world = Self { table: Table::default(), last: 1 };
        world.table.adopt(recruit(1)).unwrap();
        world.table.processes[INIT].space = SpaceId(1);
        world.clone(1, SIGCHLD);
        world.table.new_session(ThreadId(2)).unwrap();
        world
    }

    pub fn clone(&mut self, by: u32, flags: u32) -> u32 {
        self.try_clone(by, flags).unwrap().0
    }

    pub fn try_clone(&mut self, by: u32, flags: u32) -> Result<Pid> {
        self.last += 1;
        let new = recruit(self.last);
        self.table.clone_thread(ThreadId(by), flags.into(), new, SpaceId(1), Pid(0))
    }

    pub fn exit(&mut self, thread: u32, code: u8) {
        self.table.exit_thread(ThreadId(thread), code).unwrap();
    }

    fn kill(&mut self, by: u32, target: u32, signal: u32) -> Result<()> {
        self.table.kill(ThreadId(by), target as i32, signal)
    }

    pub fn set_handler(&mut self, by: u32, signal: u32, handler: u64) {
        let action = Action { handler, ..Action::default() };
        self.table.set_action(ThreadId(by), Signal::new(signal).unwrap(), action).unwrap();
    }

    fn persona(&self, thread: u32) -> &Persona {
        self.table.threads[ThreadId(thread)].persona
    }

    fn step(&mut self, thread: u32) -> Step {
        self.table.step(ThreadId(thread), &mut Delivery::default()).unwrap()
    }

    /// The pid and status of any child.
    fn wait(&mut self, by: u32, options: u32) -> Result<Option<(u32, u32)>> {
        let query = self.table.query(ThreadId(by), P_ALL, 0, options)?;
        Ok(self.table.collect(&query)?.map(|waited| (waited.pid.0, waited.status)))
    }
}

#[test]
fn a_child_is_reaped_once() {
    let mut world = World::new();
    let child = world.clone(2, SIGCHLD);
    assert_eq!(world.wait(2, WEXITED), Ok(None));
    world.exit(child, 7);
    assert_eq!(world.kill(2, child, SIGKILL), Ok(()));
    assert_eq!(world.wait(2, WEXITED | WNOWAIT), Ok(Some((child, 0x700))));
    assert_eq!(world.wait(2, WEXITED), Ok(Some((child, 0x700))));
    assert_eq!(world.wait(2, WEXITED), Err(Errno::ECHILD));
    assert_eq!(world.kill(2, child, 0), Err(Errno::ESRCH));
}

#[test]
fn a_child_with_another_exit_signal_needs_wclone() {
    let mut world = World::new();
    let child = world.clone(2, 0);
    world.exit(child, 0);
    assert_eq!(world.wait(2, WEXITED), Err(Errno::ECHILD));
    assert_eq!(world.wait(2, WEXITED | __WCLONE), Ok(Some((child, 0))));
}

#[test]
fn ignoring_sigchld_leaves_no_zombie() {
    let mut world = World::new();
    world.set_handler(2, SIGCHLD, 1);
    let child = world.clone(2, SIGCHLD);
    world.exit(child, 0);
    assert_eq!(world.wait(2, WEXITED), Err(Errno::ECHILD));
}

#[test]
fn sigchld_says_who_exited_and_how() {
    let mut world = World::new();
    world.set_handler(2, SIGCHLD, HANDLER);
    let child = world.clone(2, SIGCHLD);
    world.exit(child, 5);
    let mut delivery = Delivery::default();
    assert_eq!(world.table.step(ThreadId(2), &mut delivery), Ok(Step::Go(Next::Handle)));
    let SignalInfo { signal, code, fields, .. } = delivery.info;
    assert_eq!((signal, code as u32, fields[0], fields[1]), (SIGCHLD, CLD_EXITED, child.into(), 5));
    assert_eq!(world.persona(2).pending.load(SeqCst), 0);
}

#[test]
fn orphans_go_to_process_1() {
    let mut world = World::new();
    let parent = world.clone(2, SIGCHLD);
    let (live, dead) = (world.clone(parent, SIGCHLD), world.clone(parent, SIGCHLD));
    world.exit(dead, 1);
    world.exit(parent, 0);
    assert_eq!(world.persona(live).parent.load(SeqCst), 1);
    assert_eq!(world.wait(1, WEXITED), Ok(Some((dead, 0x100))));
}

#[test]
fn a_fatal_signal_ends_every_thread_even_after_the_leader() {
    let mut world = World::new();
    let (second, third) = (world.clone(2, THREAD), world.clone(2, THREAD));
    world.exit(2, 0);
    world.kill(1, 2, SIGTERM).unwrap();
    for thread in [second, third] {
        assert_eq!(world.wait(1, WEXITED), Ok(None));
        assert_eq!(world.step(thread), Step::Go(Next::Exit));
        world.exit(thread, 0);
    }
    assert_eq!(world.wait(1, WEXITED), Ok(Some((2, SIGTERM))));
}

#[test]
fn a_stop_is_reported_once_every_thread_has_stopped() {
    let mut world = World::new();
    let second = world.clone(2, THREAD);
    world.kill(1, 2, SIGSTOP).unwrap();
    assert_eq!(world.step(2), Step::Stay);
    assert_eq!(world.wait(1, WSTOPPED), Ok(None));
    assert_eq!(world.step(second), Step::Stay);
    assert_eq!(world.wait(1, WSTOPPED), Ok(Some((2, SIGSTOP << 8 | 0x7f))));
    world.kill(1, 2, SIGTERM).unwrap();
    assert_eq!(world.step(2), Step::Stay);
    world.kill(1, 2, SIGCONT).unwrap();
    assert_eq!(world.wait(1, WCONTINUED), Ok(Some((2, 0xffff))));
    assert_eq!(world.step(2), Step::Go(Next::Exit));
}

#[test]
fn an_orphaned_group_is_hung_up_and_ignores_terminal_stops() {
    let mut world = World::new();
    let job = world.clone(2, SIGCHLD);
    world.table.set_group(ThreadId(2), job as i32, 0).unwrap();
    world.set_handler(job, SIGHUP, HANDLER);
    world.kill(2, job, SIGTSTP).unwrap();
    assert_eq!(world.step(job), Step::Stay);
    world.exit(2, 0);
    assert_eq!(world.step(job), Step::Go(Next::Handle));
    world.kill(1, job, SIGTSTP).unwrap();
    assert_eq!(world.step(job), Step::Go(Next::Nothing));
}

#[test]
fn a_blocked_signal_waits_but_a_blocked_fault_kills() {
    let mut world = World::new();
    world.set_handler(2, SIGSEGV, HANDLER);
    world.persona(2).blocked.store(1 << (SIGTERM - 1) | 1 << (SIGSEGV - 1), SeqCst);
    world.kill(2, 2, SIGTERM).unwrap();
    assert_eq!(world.step(2), Step::Go(Next::Nothing));
    assert_eq!(world.persona(2).pending.load(SeqCst), 1 << (SIGTERM - 1));
    let fault = SignalInfo { signal: SIGSEGV, ..SignalInfo::default() };
    world.table.force(ThreadId(2), &fault, false).unwrap();
    assert_eq!(world.step(2), Step::Go(Next::Exit));
}

#[test]
fn process_1_is_immune_and_other_users_are_refused() {
    let mut world = World::new();
    world.kill(2, 1, SIGKILL).unwrap();
    assert_eq!(world.step(1), Step::Go(Next::Nothing));
    let user = world.clone(2, SIGCHLD);
    world.table.set_ids(ThreadId(user), false, IdChange::Plain, [1000, 0, 0]).unwrap();
    assert_eq!(world.kill(user, 2, SIGTERM), Err(Errno::EPERM));
    assert_eq!(world.kill(user, 2, SIGCONT), Ok(()));
    assert_eq!(world.kill(2, user, 65), Err(Errno::EINVAL));
}

#[test]
fn a_group_cannot_be_joined_from_another_session() {
    let mut world = World::new();
    let outsider = world.clone(1, SIGCHLD);
    assert_eq!(world.table.set_group(ThreadId(outsider), 0, 2), Err(Errno::EPERM));
    assert_eq!(world.table.set_group(ThreadId(outsider), 2, 0), Err(Errno::ESRCH));
    assert_eq!(world.table.new_session(ThreadId(2)), Err(Errno::EPERM));
}

#[test]
fn an_interval_timer_starts_again_when_its_signal_is_taken() {
    let mut world = World::new();
    world.set_handler(2, SIGALRM, HANDLER);
    let setting = TimerSetting { interval: 1 << 40, value: 1 << 40 };
    world.table.interval_timer(Pid(2), Kind::Real, Some(setting));
    world.table.fire_timers(Instant::NEVER);
    assert_eq!(world.table.interval_timer(Pid(2), Kind::Real, None).value, 0);
    assert_eq!(world.step(2), Step::Go(Next::Handle));
    assert!(world.table.interval_timer(Pid(2), Kind::Real, None).value > 0);
}

#[test]
fn a_first_process_that_never_ran_leaves_its_pid_free() {
    let mut table = Table::default();
    table.adopt(recruit(5)).unwrap();
    table.exit_thread(ThreadId(5), 0).unwrap();
    assert_eq!(table.adopt(recruit(5)), Ok(INIT));
}

#[test]
fn a_handle_does_not_pass_to_the_next_holder_of_its_id() {
    let mut world = World::new();
    let child = world.clone(2, SIGCHLD);
    let handle = world.table.open_handle(Pid(child), false).unwrap();
    world.exit(child, 0);
    assert_eq!(world.table.resolve(handle), Ok(Pid(child)));
    world.wait(2, WEXITED).unwrap();
    let again = world.table.clone_thread(ThreadId(2), 0, recruit(9), SpaceId(1), Pid(child));
    assert_eq!((again, world.table.resolve(handle)), (Ok(Pid(child)), Err(Errno::ESRCH)));
}

impl World {
    fn ask(&mut self, by: u32, request: u32, tracee: u32, data: u32) -> Result<()> {
        self.table.request(ThreadId(by), request, Pid(tracee), 0, data.into())
    }

    /// Takes a traced thread to its next stop.
    fn trap(&mut self, thread: u32) {
        self.table.end_trap(ThreadId(thread));
        assert_eq!(self.step(thread), Step::Go(Next::Trap));
        assert!(self.table.begin_trap(ThreadId(thread), Reason::Due, 0, &Registers::new_zeroed()));
    }
}

#[test]
fn a_parent_hears_of_an_end_only_after_the_tracer_has_heard_of_every_thread() {
    let mut world = World::new();
    let (tracer, child) = (world.clone(2, SIGCHLD), world.clone(2, SIGCHLD));
    let second = world.clone(child, THREAD);
    for thread in [child, second] {
        world.ask(tracer, PTRACE_SEIZE, thread, 0).unwrap();
    }
    world.exit(child, 0);
    world.exit(second, 4);
    for thread in [second, child] {
        assert_eq!(world.wait(2, WEXITED), Ok(None));
        assert_eq!(world.wait(tracer, WEXITED), Ok(Some((thread, 0x400))));
    }
    assert_eq!(world.wait(tracer, WEXITED), Err(Errno::ECHILD));
    assert_eq!(world.wait(2, WEXITED), Ok(Some((child, 0x400))));
}

#[test]
fn a_signal_outlives_a_tracer_that_never_heard_of_it() {
    let mut world = World::new();
    let (tracer, child) = (world.clone(2, SIGCHLD), world.clone(2, SIGCHLD));
    world.ask(tracer, PTRACE_SEIZE, child, 0).unwrap();
    world.kill(2, child, SIGTERM).unwrap();
    world.trap(child);
    assert_eq!(world.ask(2, PTRACE_CONT, child, 0), Err(Errno::ESRCH));
    world.exit(tracer, 0);
    assert_eq!(world.step(child), Step::Go(Next::Exit));
}
