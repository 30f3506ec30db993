//! Timers, played out on one table.

use linux_raw_sys::general::{CLOCK_MONOTONIC, SIGEV_SIGNAL, SIGUSR1};
use tessera_interfaces::Pid;
use tessera_interfaces::processes::TimerSetting;
use tessera_interfaces::signals::{Delivery, Next};
use tessera_interfaces::timers::SignalEvent;
use tessera_runtime::{Errno, ThreadId, time};

use crate::signal::Step;
use crate::tests::{HANDLER, World};

const PROCESS: Pid = Pid(2);
const THREAD: ThreadId = ThreadId(2);
/// Due at once, and again every nanosecond.
const RESTLESS: TimerSetting = TimerSetting { value: 1, interval: 1 };

fn start_restless_timer(world: &mut World) -> i32 {
    let event = SignalEvent { signal: SIGUSR1, method: SIGEV_SIGNAL, ..SignalEvent::default() };
    let id = world.table.create_timer(THREAD, CLOCK_MONOTONIC as i32, Some(&event)).unwrap();
    world.table.set_timer(PROCESS, id, true, RESTLESS).unwrap();
    world.table.fire_timers(time::now().after(1));
    id
}

#[test]
fn a_posix_timer_leaves_the_queue_until_its_signal_is_taken() {
    let (mut world, mut delivery) = (World::new(), Delivery::default());
    world.set_handler(2, SIGUSR1, HANDLER);
    let id = start_restless_timer(&mut world);
    assert!(world.table.deadlines.queue.is_empty());
    assert_eq!(world.table.step(THREAD, &mut delivery), Ok(Step::Go(Next::Handle)));
    let overruns = world.table.timer_overruns(PROCESS, id).unwrap();
    assert!(overruns > 0);
    assert_eq!(delivery.info.fields[0], (overruns as u64) << 32 | id as u64);
    assert_eq!(world.table.deadlines.queue.len(), 1);
}

#[test]
fn a_process_takes_its_timers_with_it() {
    let mut world = World::new();
    world.set_handler(2, SIGUSR1, 1);
    start_restless_timer(&mut world);
    assert_eq!(world.table.deadlines.queue.len(), 1);
    world.table.exit_thread(THREAD, 0).unwrap();
    assert_eq!((world.table.deadlines.queue.len(), world.table.deadlines.posix_count), (0, 0));
}

#[test]
fn a_timer_file_counts_the_periods_until_it_is_read() {
    let table = &mut World::new().table;
    let id = table.open_timer_file(THREAD, CLOCK_MONOTONIC as i32).unwrap();
    assert_eq!(table.take_expirations(id), Err(Errno::EAGAIN));
    table.set_timer_file(id, 1, RESTLESS).unwrap();
    let before = time::now();
    table.fire_timers(before.after(1));
    assert!(table.take_expirations(id).unwrap() >= before.0);
    table.close_timer_file(id).unwrap();
    assert!(table.deadlines.queue.is_empty());
}
