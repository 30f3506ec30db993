//! Copies to and from a lease that has been passed on once, between each pair of classes.

use tessera_hosted::machine::{self, PLAIN_IC1, PLAIN_IC2, TRUSTED, perform};
use tessera_runtime::abi::call::Op;
use tessera_runtime::abi::lease::{COPY_FAULTS, Descriptor, Origin};

use super::combinations;

/// The lease is of the middle half.
const AROUND: [u8; 8] = *b"abcdefgh";
const LENT: std::ops::Range<u64> = 2..6;
const OWN: [u8; 8] = *b"01234567";
const EDGES: &[u64] = &[0, 1, 3, 4, 5, Descriptor::MAX_LEN, u64::MAX];

/// A part of the received lease `index`.
fn part(words: &[u64]) -> Descriptor {
    Descriptor::new(Origin::Received(words[0] as usize), words[1], words[2], words[3] != 0)
}

/// Where a `part` starts in the only lease, `whole`, if it is within that and has its direction.
fn start_in(whole: Descriptor, part: Descriptor) -> Option<u64> {
    let is_within = part.start.checked_add(part.size()).is_some_and(|end| end <= whole.size());
    (part.origin() == Origin::Received(0) && part.writable() == whole.writable() && is_within)
        .then_some(part.start)
}

/// Copies between `far` and the running domain's memory. Returns the outcome, and what that then holds.
fn copy(domain: usize, far: Descriptor) -> (Option<u64>, [u8; 8]) {
    let near =
        Descriptor::new(Origin::Own, machine::data(domain), OWN.len() as u64, !far.writable());
    machine::poke(near.start, &OWN);
    let (to, from) = if far.writable() { (far, near) } else { (near, far) };
    (
        perform(Op::Copy, &[to.start, to.meta, from.start, from.meta, COPY_FAULTS]).ok(),
        machine::peek(near.start),
    )
}

/// `owner` lends to `middle`, which lends `passed` to `last`, which uses `used`.
fn check(
    [owner, middle, last]: [usize; 3],
    whole: Descriptor,
    passed: Descriptor,
    used: Descriptor,
) {
    machine::poke(machine::data(owner), &AROUND);
    let found = machine::lending(middle, 1, &[whole.start, whole.meta], || {
        machine::lending(last, 1, &[passed.start, passed.meta], || copy(last, used))
    });
    // Only the bytes that are used need to lie within the first lease.
    let start = start_in(passed, used).and_then(|start| {
        start_in(
            whole,
            Descriptor {
                start: passed.start.checked_add(start)?,
                ..passed.slice(start, used.size())
            },
        )
    });
    let (mut lender, mut user) = (AROUND, OWN);
    if let Some(start) = start {
        let len = used.size() as usize;
        let (far, near) = (&mut lender[(LENT.start + start) as usize..][..len], &mut user[..len]);
        if used.writable() { far.copy_from_slice(near) } else { near.copy_from_slice(far) }
    }
    let expected = ((start.map(|_| used.size()), user), lender);
    assert_eq!(
        (found, machine::peek(machine::data(owner))),
        expected,
        "{used:x?} of {passed:x?} of {whole:x?}"
    );
}

#[test]
fn a_copy_moves_exactly_the_bytes_that_every_lease_on_its_way_allows() {
    machine::run(1, &[], || {
        let parts = Vec::from_iter(
            combinations(&[&[0], EDGES, EDGES, &[0, 1]]).iter().map(|words| part(words)),
        );
        let others = [1, 2, 3].map(|index| part(&[index, 0, 0, 0]));
        for (chain @ [owner, ..], writable) in [
            ([PLAIN_IC1, PLAIN_IC2, TRUSTED], true),
            ([PLAIN_IC2, PLAIN_IC1, machine::BORROWER], false),
        ] {
            let whole = Descriptor::new(
                Origin::Own,
                machine::data(owner) + LENT.start,
                LENT.end - LENT.start,
                writable,
            );
            let all = || parts.iter().chain(&others).copied();
            machine::inside(owner, || {
                all().for_each(|passed| all().for_each(|used| check(chain, whole, passed, used)))
            });
        }
    });
}
