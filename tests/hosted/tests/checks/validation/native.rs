//! Headers, ranges, pointers and threads' settings.

use core::sync::atomic::Ordering::Relaxed;

use tessera_hosted::PAGE;
use tessera_hosted::machine::{
    self, BORROWER, DATA_LEN, DOMAINS, PLAIN_IC1, PLAIN_IC2, TRUSTED, invoke, perform,
};
use tessera_runtime::abi::Error;
use tessera_runtime::abi::call::{
    DEFAULT_PRIORITY, DEFAULT_WEIGHT, Header, MAX_WEIGHT, Op, PRIORITIES, Slot,
};
use tessera_runtime::abi::layout::{AREA_SIZE, USER_END};
use tessera_runtime::abi::token::{ThreadRecord, ThreadUpdate};
use tessera_runtime::{ThreadId, thread, token};
use zerocopy::IntoBytes;

use super::{combinations, state};

/// Makes the call, which must succeed if and only if it `is_sound`.
#[track_caller]
fn check(op: Op, words: &[u64], is_sound: bool) {
    let before = (!is_sound).then(state);
    assert_eq!(perform(op, words).is_ok(), is_sound, "{op:?} with {words:#x?}");
    assert!(
        before.is_none_or(|before| before == state()),
        "{op:?} with {words:#x?} has had an effect"
    );
}

#[test]
fn no_header_reaches_an_object_that_the_domain_lacks() {
    machine::run(1, &[], || {
        for (domain, object) in
            [(PLAIN_IC1, Slot::SELF), (PLAIN_IC2, Slot::SELF), (BORROWER, Slot::PAGE_CACHE)]
        {
            machine::inside(domain, || {
                let before = state();
                for (slot, method) in
                    (0..=u8::MAX).flat_map(|slot| (0..=u8::MAX).map(move |method| (slot, method)))
                {
                    let place = Slot(slot % Slot::COUNT as u8);
                    let is_route = (0..=DOMAINS).any(|to| machine::route(to) == place);
                    let is_its = Op::from_method(method).is_some_and(|op| op.slot() == place)
                        && [Slot::SELF, object].contains(&place);
                    if !is_route && !is_its {
                        let outcome = invoke(Header::new(Slot(slot), method, 0), &[1; 8]);
                        assert_eq!(
                            outcome.err(),
                            Some(Error::Denied),
                            "method {method} of slot {slot}"
                        );
                    }
                }
                assert_eq!(state(), before);
            });
        }
    });
}

#[test]
fn a_range_is_whole_pages_of_a_live_space_s_user_half() {
    const ADDRESSES: &[u64] = &[
        0,
        1,
        PAGE - 1,
        PAGE,
        USER_END - PAGE,
        USER_END - 1,
        USER_END,
        USER_END + PAGE,
        1 << 63,
        !(PAGE - 1),
        !0,
    ];
    let is_sound = |start: u64, end: u64| {
        (start | end).is_multiple_of(PAGE) && start <= end && end <= USER_END
    };
    machine::run(1, &[], move || {
        machine::inside(TRUSTED, || {
            let [dead, other] = [(); 2].map(|()| perform(Op::SpaceCreate, &[]).unwrap());
            perform(Op::SpaceDestroy, &[dead]).unwrap();
            let (live, list) = (perform(Op::SpaceCreate, &[]).unwrap(), machine::data(TRUSTED));
            for words in combinations(&[&[live, dead, 0, live | 1 << 32], ADDRESSES, ADDRESSES]) {
                let &[space, start, end] = &words[..] else { unreachable!() };
                let is_range = space == live && is_sound(start, end);
                for op in [Op::Unmap, Op::Survey, Op::Share] {
                    check(op, &[space, start, end, list, 4, other], is_range);
                }
                for access in [0, 7, 8, 1 << 32] {
                    check(Op::Protect, &[space, start, end, access], is_range && access < 8);
                }
                for &to in ADDRESSES {
                    let fits = is_range
                        && to.checked_add(end - start).is_some_and(|top| is_sound(to, top));
                    check(Op::Move, &[space, start, end, to], fits);
                }
            }
        });
    });
}

#[test]
fn a_pointer_leads_only_to_the_caller_s_own_memory() {
    machine::run(1, &[], || {
        let beside = |address: u64| (-9..=1).map(move |by| address.wrapping_add_signed(by));
        let landmarks = (1..DOMAINS).flat_map(|domain| {
            [
                machine::data(domain),
                machine::data(domain) + DATA_LEN,
                machine::base(domain).wrapping_add(AREA_SIZE),
            ]
        });
        let addresses = Vec::from_iter(landmarks.chain([0, USER_END]).flat_map(beside));
        for domain in [PLAIN_IC1, PLAIN_IC2] {
            let own = machine::data(domain)..=machine::data(domain) + DATA_LEN;
            let is_own = |start: u64, len| own.contains(&start) && own.contains(&(start + len));
            machine::inside(domain, || {
                for &address in &addresses {
                    // The word is never the one that is expected, so nothing waits.
                    let waited = perform(Op::Wait, &[address, u64::MAX, 0, 0]);
                    assert_eq!(
                        waited.is_ok(),
                        address.is_multiple_of(4) && is_own(address, 4),
                        "{address:#x}"
                    );
                    [1, 8]
                        .into_iter()
                        .for_each(|len| check(Op::Log, &[address, len], is_own(address, len)));
                }
            });
        }
    });
}

#[test]
fn all_of_a_thread_s_updates_apply_or_none() {
    const FIELDS: [u64; 5] = [0, 1, 2, 3, 4];
    let values = [
        0,
        1,
        2,
        PRIORITIES as u64 - 1,
        PRIORITIES.into(),
        MAX_WEIGHT.into(),
        MAX_WEIGHT as u64 + 1,
        !0,
    ];
    machine::run(1, &[], move || {
        let me = thread::current();
        let record = token::record::<ThreadRecord>(me.0).unwrap();
        let update = |thread: u64, field: u64, value: u64| ThreadUpdate {
            thread: ThreadId(thread as u32),
            field: field as u32,
            value: value as u32,
        };
        let is_sound = |it: &ThreadUpdate| {
            it.thread == me
                && match it.field {
                    ThreadUpdate::PRIORITY => it.value < PRIORITIES.into(),
                    ThreadUpdate::AFFINITY => it.value & 1 != 0,
                    ThreadUpdate::WEIGHT => (1..=MAX_WEIGHT).contains(&it.value),
                    field => field == ThreadUpdate::TURN,
                }
        };
        let (own, list) = (me.0.into(), machine::data(TRUSTED));
        let usual = [
            (ThreadUpdate::PRIORITY, DEFAULT_PRIORITY.into()),
            (ThreadUpdate::WEIGHT, DEFAULT_WEIGHT),
        ];
        let apply = |updates: &[ThreadUpdate]| {
            machine::poke(list, updates.as_bytes());
            check(Op::UpdateThreads, &[list, updates.len() as u64], updates.iter().all(is_sound));
        };
        machine::inside(TRUSTED, || {
            for words in combinations(&[&[own, 4000, !0], &FIELDS, &values]) {
                let (first, second) = (
                    update(own, ThreadUpdate::WEIGHT.into(), 77),
                    update(words[0], words[1], words[2]),
                );
                apply(&[second, first]);
                assert_eq!(record.weight.load(Relaxed) == 77, is_sound(&second));
                apply(&[first, second]);
                apply(&usual.map(|(field, value)| ThreadUpdate { thread: me, field, value }));
            }
        });
    });
}
