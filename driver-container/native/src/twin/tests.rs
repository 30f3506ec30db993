use tessera_interfaces::nvme_twin::{Controller, Namespace};
use tessera_runtime::Errno;

use super::flow::TRIES;
use super::mock::{Answer, CONTROLLER, GOOD, Mock, NAMESPACES, SIZE, Seen};
use crate::disk::Disk;
use crate::disk::tests::{pattern, read, write};

/// The memory that is not buffers.
const QUEUES: usize = 16 << 10;
const WRITE_FAULT: u16 = 0x280;
const DO_NOT_RETRY: u16 = 1 << 14;
const FAILED: Errno = Errno::EREMOTEIO;

/// Its first reset is not counted.
fn running(controller: Controller, buffers: usize) -> Mock {
    let mock = Mock::new(controller, QUEUES + buffers);
    assert_eq!(mock.reset(), Ok(true));
    mock.machine().resets = 0;
    mock
}

fn answering(answer: impl FnMut(Seen) -> Answer + Send + 'static) -> Mock {
    let mock = running(CONTROLLER, 2 << 20);
    mock.machine().answer = Box::new(answer);
    mock
}

/// The first command gets `answer`.
fn once(answer: Answer) -> Mock {
    let mut first = Some(answer);
    answering(move |_| first.take().unwrap_or(GOOD))
}

fn round_trip(disk: &dyn Disk, offset: usize, len: usize, seed: u64) {
    let data = pattern(len, seed);
    write(disk, offset as u64, &data).unwrap();
    assert!(read(disk, offset as u64, len).unwrap() == data);
}

fn crowd(mock: &Mock) {
    let worker = |nth: usize| {
        for round in 0..60 {
            let len = 512 << ((nth + round) % 10);
            round_trip(mock.volume(1), nth << 18, len, (nth * 100 + round) as u64);
            mock.volume(1).flush().unwrap();
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|nth| _ = scope.spawn(move || worker(nth))));
}

#[test]
fn every_length_finds_its_pages() {
    let mock = running(CONTROLLER, 4 << 20);
    for len in [512, 4096, 4608, 8192, 8704, 128 << 10, SIZE - 512] {
        round_trip(mock.volume(1), 512, len, len as u64);
        assert!(mock.machine().bytes[512..][..len] == pattern(len, len as u64));
    }
    assert_eq!(mock.machine().depth, 16);
    assert!(read(mock.volume(32), 8192, 12288).unwrap() == mock.machine().bytes[8192..20480]);
    assert_eq!(read(mock.volume(32), 512, 4096), Err(Errno::EINVAL));
}

#[test]
fn the_controllers_limits_are_kept() {
    let small = Controller { depth: 3, stride: 256, largest: 9000, has_cache: 0, ..CONTROLLER };
    let mock = running(small, 1 << 20);
    round_trip(mock.volume(1), 0, 1 << 20, 1);
    mock.volume(1).flush().unwrap();
    let machine = mock.machine();
    assert_eq!((machine.depth, machine.seen.len()), (2, 256));
}

#[test]
fn threads_share_the_queue_without_a_reset() {
    let mock = running(CONTROLLER, 100 << 10);
    crowd(&mock);
    assert_eq!(mock.machine().resets, 0);
}

#[test]
fn errors_in_a_crowd_cost_resets_and_nothing_else() {
    let (mut count, mut spared) = (0, Vec::new());
    let mock = answering(move |seen| {
        count += 1;
        if count % 37 != 0 || spared.contains(&seen) {
            return GOOD;
        }
        spared.push(seen);
        Answer::Status(WRITE_FAULT)
    });
    crowd(&mock);
    assert!(mock.machine().resets >= 10);
}

#[test]
fn an_error_that_persists_fails_only_its_own_call() {
    for (status, tries) in [(WRITE_FAULT, TRIES.into()), (WRITE_FAULT | DO_NOT_RETRY, 1)] {
        let mock =
            answering(move |seen| Answer::Status(if seen.offset == 4096 { status } else { 0 }));
        for round in 1..3 {
            assert_eq!(write(mock.volume(1), 4096, &[1; 512]), Err(FAILED));
            assert_eq!(mock.machine().resets, round * (tries - 1));
            round_trip(mock.volume(1), 0, 4096, 2);
        }
    }
}

#[test]
fn a_lost_command_is_sent_again_after_its_time() {
    let mock = once(Answer::Never);
    round_trip(mock.volume(1), 0, 1 << 20, 1);
    let machine = mock.machine();
    assert_eq!((machine.resets, machine.ticks, machine.seen.len()), (1, 7, 17));
}

#[test]
fn a_command_that_is_never_answered_fails_once_the_controller_has_let_go() {
    let mock = answering(|seen| if seen.opcode == 0 { Answer::Never } else { GOOD });
    assert_eq!(mock.volume(1).flush(), Err(FAILED));
    assert_eq!(mock.machine().resets, TRIES.into());
    round_trip(mock.volume(1), 0, 512, 1);
}

#[test]
fn an_answer_to_no_command_is_not_believed() {
    let lies: [fn(u64) -> _; 4] = [
        |done| vec![done ^ 1 << 32],
        |done| vec![done ^ 64 << 32],
        |done| vec![done ^ 1 << 16],
        |done| vec![done | 0xffff << 32],
    ];
    for lie in lies {
        let mock = once(Answer::Altered(lie));
        round_trip(mock.volume(1), 0, 512, 1);
        assert_eq!(mock.machine().resets, 1);
        let mock = answering(move |_| Answer::Altered(lie));
        assert_eq!(read(mock.volume(1), 0, 512), Err(FAILED));
    }
    let mock = once(Answer::Altered(|done| vec![done; 2]));
    round_trip(mock.volume(1), 0, 512, 1);
    assert_eq!(mock.machine().resets, 1);
}

#[test]
fn requests_fail_after_a_minute_without_the_container_and_work_once_it_is_back() {
    let mock = once(Answer::Status(WRITE_FAULT));
    mock.machine().has_container = false;
    assert_eq!(read(mock.volume(1), 0, 512), Err(FAILED));
    assert_eq!([write(mock.volume(1), 0, &[0; 512]), mock.volume(1).flush()], [Err(FAILED); 2]);
    assert_eq!(Some(mock.machine()).map(|it| (it.ticks, it.seen.len())), Some((13, 1)));
    assert_eq!(mock.share().run(&NAMESPACES), Err(Errno::EAGAIN));
    mock.reset().unwrap();
    round_trip(mock.volume(1), 0, 512, 1);
}

#[test]
fn requests_outwait_a_long_sleep() {
    let mock = running(CONTROLLER, 1 << 20);
    assert_eq!(mock.share().flow().unwrap().hold(true), 0);
    mock.machine().on_tick = |mock, ticks| {
        assert!(mock.machine().seen.is_empty());
        if ticks == 100 {
            mock.share().run(&NAMESPACES).unwrap();
        }
    };
    round_trip(mock.volume(1), 0, 512, 1);
    assert_eq!(Some(mock.machine()).map(|it| (it.ticks, it.resets)), Some((100, 0)));
}

#[test]
fn a_hold_counts_what_is_unanswered_and_a_reset_sends_it_again() {
    let mock = once(Answer::Never);
    mock.machine().on_tick = |mock, _| {
        assert_eq!(mock.share().flow().unwrap().hold(false), 1);
        mock.reset().unwrap();
    };
    round_trip(mock.volume(1), 0, 512 << 10, 1);
    assert_eq!(mock.machine().ticks, 1);
}

#[test]
fn nothing_is_sent_or_believed_between_the_containers_fault_and_its_reset() {
    let mock = once(Answer::Never);
    mock.machine().on_tick = |mock, ticks| match ticks {
        1 => mock.share().flow().unwrap().orphan(),
        2 => mock.machine().pretend_to_finish(),
        5 => _ = mock.reset().unwrap(),
        _ => assert_eq!(mock.machine().seen.len(), 1),
    };
    round_trip(mock.volume(1), 0, 512, 1);
    assert_eq!(Some(mock.machine()).map(|it| (it.ticks, it.seen.len())), Some((5, 3)));
    assert!(!mock.share().flow().unwrap().needs_reset());
}

#[test]
fn an_abandoned_controller_fails_its_requests_at_once() {
    let mock = once(Answer::Never);
    mock.machine().on_tick = |mock, _| mock.share().flow().unwrap().abandon();
    assert_eq!([0; 2].map(|at| read(mock.volume(1), at, 512)), [Err(FAILED), Err(FAILED)]);
    assert_eq!(mock.machine().ticks, 1);
}

#[test]
fn a_new_twin_leaves_its_memory_alone_until_the_controller_has_been_reset() {
    let mock = Mock::new(CONTROLLER, 64 << 10);
    assert_eq!(mock.share().run(&NAMESPACES), Err(Errno::EAGAIN));
    assert!(mock.is_untouched());
    mock.reset().unwrap();
    assert!(!mock.is_untouched());
}

#[test]
fn a_namespace_that_has_changed_or_gone_is_not_touched() {
    let changes: [fn(&mut Vec<Namespace>); 3] =
        [|all| all[0].sector = 1024, |all| all[0].sectors -= 1, |all| _ = all.remove(0)];
    for change in changes {
        let mock = once(Answer::Status(WRITE_FAULT));
        mock.machine().on_tick = |_, _| panic!("it waited");
        let mut changed = NAMESPACES.into();
        change(&mut changed);
        mock.machine().namespaces = changed;
        mock.machine().namespaces.push(Namespace { id: 2, ..NAMESPACES[0] });
        assert_eq!(read(mock.volume(32), 0, 4096).map(drop), Ok(()));
        assert_eq!(write(mock.volume(1), 0, &[0; 1024]), Err(FAILED));
        round_trip(mock.volume(2), 0, 512, 1);
        assert_eq!(mock.machine().seen.len(), 4);
    }
}

#[test]
fn impossible_descriptions_are_refused() {
    let mock = running(CONTROLLER, 1 << 20);
    let controllers: [fn(&mut Controller); 9] = [
        |it| it.queue = 0,
        |it| it.queue = 512,
        |it| it.queue = 1 << 16 | 2,
        |it| it.stride = 2,
        |it| it.stride = 12,
        |it| it.stride = 1 << 31,
        |it| it.largest = 4095,
        // Less than it began with.
        |it| it.depth = 64,
        |it| it.largest = 64 << 10,
    ];
    let namespaces: [fn(&mut Namespace); 6] = [
        |it| it.id = 0,
        |it| it.id = 33,
        |it| it.sector = 256,
        |it| it.sector = 520,
        |it| it.sector = 8192,
        |it| it.sectors = 1 << 55,
    ];
    for spoil in namespaces {
        let mut all = NAMESPACES;
        spoil(&mut all[1]);
        assert_eq!(mock.share().run(&all), Err(Errno::EINVAL));
    }
    round_trip(mock.volume(1), 0, 512, 1);
    for spoil in controllers {
        let mut controller = CONTROLLER;
        spoil(&mut controller);
        assert_eq!(mock.share().prepare(&controller).err(), Some(Errno::EINVAL));
    }
    assert_eq!(
        Mock::new(Controller { depth: 1, ..CONTROLLER }, 1 << 20).reset(),
        Err(Errno::EINVAL)
    );
    assert_eq!(Mock::new(CONTROLLER, QUEUES).reset(), Err(Errno::ENOMEM));
}
