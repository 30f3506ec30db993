//! Two spaces, and the two chunks whose frames they map.

use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;
use tessera_hosted::PAGE;
use tessera_hosted::machine::{self, TRUSTED, invoke, perform};
use tessera_mutator::holds;
use tessera_runtime::abi::call::{Header, Op};
use tessera_runtime::abi::layout::USER_END;
use tessera_runtime::abi::{Access, Error};

const PAGES: u64 = 12;

#[derive(Clone, Debug)]
enum Step {
    Map {
        page: u64,
        chunk: usize,
        frame: u32,
        access: Access,
        replace: bool,
    },
    Unmap(Range<u64>),
    Protect(Range<u64>, Access),
    /// With the other space, and whether to write-protect.
    Share(Range<u64>, bool),
    /// It is returned and taken again, if nothing maps it.
    Exchange(usize),
}

/// A frame and its access, by page.
type Space = BTreeMap<u64, (u32, Access)>;

struct Model {
    ids: [u64; 2],
    spaces: [Space; 2],
    /// Their first frames.
    chunks: [u32; 2],
}

/// Where calls find and leave their lists of frames.
fn list() -> u64 {
    machine::data(TRUSTED)
}

/// The frames that an operation on a range reports.
fn reported(op: Op, space: u64, pages: &Range<u64>, more: [u64; 2]) -> Result<Vec<u32>, Error> {
    let words = [space, pages.start * PAGE, pages.end * PAGE, list(), PAGES, more[0], more[1]];
    let count = invoke(Header::new(op.slot(), op as u8, 0), &words)?.extra();
    Ok((0..count.into())
        .map(|index: u64| u32::from_ne_bytes(machine::peek(list() + 4 * index)))
        .collect())
}

impl Model {
    fn new() -> Self {
        let ids = [(); 2].map(|()| perform(Op::SpaceCreate, &[]).unwrap());
        let chunks = [(); 2].map(|()| perform(Op::ChunkTake, &[]).unwrap() as u32);
        Self { ids, spaces: Default::default(), chunks }
    }

    fn take(&mut self, which: usize, step: Step) {
        let (id, other_id) = (self.ids[which], self.ids[1 - which]);
        let [space, other] = self.spaces.get_disjoint_mut([which, 1 - which]).unwrap();
        match step {
            Step::Map { page, chunk, frame, access, replace } => {
                let (frame, is_mapped) =
                    (self.chunks[chunk] + frame, replace || !space.contains_key(&page));
                machine::poke(list(), &frame.to_ne_bytes());
                let words = [id, page * PAGE, list(), 1, access.bits().into(), replace.into()];
                assert_eq!(perform(Op::Map, &words), Ok(is_mapped.into()));
                space.extend(is_mapped.then_some((page, (frame, access))));
            }
            Step::Unmap(pages) => {
                let gone =
                    space.extract_if(pages.clone(), |_, _| true).map(|(_, (frame, _))| frame);
                assert_eq!(reported(Op::Unmap, id, &pages, [0; 2]), Ok(gone.collect()));
            }
            Step::Protect(pages, access) => {
                // Only a fault, which may have to copy the page, makes it writable.
                space
                    .range_mut(pages.clone())
                    .for_each(|(_, it)| it.1 = access - (Access::WRITE - it.1));
                let words = [id, pages.start * PAGE, pages.end * PAGE, access.bits().into()];
                assert_eq!(perform(Op::Protect, &words), Ok(pages.end * PAGE));
            }
            Step::Share(pages, protect) => {
                let clash =
                    space.range(pages.clone()).map(|it| *it.0).find(|it| other.contains_key(it));
                let mut frames = Vec::new();
                for (&page, entry) in space.range_mut(pages.start..clash.unwrap_or(pages.end)) {
                    entry.1 -= if protect { Access::WRITE } else { Access::empty() };
                    other.insert(page, *entry);
                    frames.push(entry.0);
                }
                let expected = if clash.is_some() && frames.is_empty() {
                    Err(Error::Invalid)
                } else {
                    Ok(frames)
                };
                assert_eq!(reported(Op::Share, id, &pages, [other_id, protect.into()]), expected);
            }
            Step::Exchange(chunk) => {
                let first = &mut self.chunks[chunk];
                let is_used =
                    space.values().chain(other.values()).any(|it| it.0.wrapping_sub(*first) < 512);
                let expected = if is_used { Err(Error::Busy) } else { Ok(0) };
                assert_eq!(perform(Op::ChunkReturn, &[(*first).into()]), expected);
                if !is_used {
                    *first = perform(Op::ChunkTake, &[]).unwrap() as u32;
                }
            }
        }
    }

    fn check(&self) {
        for (&id, space) in self.ids.iter().zip(&self.spaces) {
            let query = |page: u64| {
                let header = Header::new(Op::Query.slot(), Op::Query as u8, 0);
                let reply = invoke(header, &[id, page * PAGE]).unwrap();
                let access = Access::from_bits_retain(reply.extra());
                (!access.is_empty()).then_some((page, (reply.value as u32, access)))
            };
            assert_eq!(Space::from_iter((0..PAGES).filter_map(query)), *space);
        }
    }
}

/// Nothing stays pinned once the spaces are empty.
impl Drop for Model {
    fn drop(&mut self) {
        for id in self.ids {
            reported(Op::Unmap, id, &(0..USER_END / PAGE), [0; 2]).unwrap();
            perform(Op::SpaceDestroy, &[id]).unwrap();
        }
        self.chunks
            .iter()
            .for_each(|&first| _ = perform(Op::ChunkReturn, &[first.into()]).unwrap());
    }
}

fn step() -> impl Strategy<Value = Step> {
    let pages = || (0..=PAGES, 0..=PAGES).prop_map(|(a, b)| a.min(b)..a.max(b));
    let access = || (0..8_u32).prop_map(|bits| Access::from_bits_truncate(bits) | Access::READ);
    let map = (0..PAGES, 0..2_usize, 1..4_u32, access(), any::<bool>()).prop_map(
        |(page, chunk, frame, access, replace)| Step::Map { page, chunk, frame, access, replace },
    );
    prop_oneof![
        3 => map,
        2 => pages().prop_map(Step::Unmap),
        1 => (pages(), access()).prop_map(|(pages, access)| Step::Protect(pages, access)),
        1 => (pages(), any::<bool>()).prop_map(|(pages, protect)| Step::Share(pages, protect)),
        1 => (0..2_usize).prop_map(Step::Exchange),
    ]
}

#[test]
fn spaces_hold_what_was_mapped_and_a_chunk_is_returned_only_when_none_does() {
    machine::run(1, &[], || {
        core::model::let_unwind();
        holds(32, prop::collection::vec((0..2_usize, step()), 1..40), |steps| {
            machine::inside(TRUSTED, || {
                let mut model = Model::new();
                for (which, step) in steps {
                    model.take(which, step);
                    model.check();
                }
            });
        });
    });
}
