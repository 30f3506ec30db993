//! Both kinds of IOMMU against models that read the tables as the manuals say that hardware does.

mod models;
mod reports;

use core::ops::Range;
use std::sync::Arc;

use tessera_drivers::io::Dma;
use tessera_runtime::abi::bundle::Name;

use self::models::{Kind, Model};
use super::*;

const CHUNK: u64 = 2 << 20;
const PAGE: u64 = 4096;
const RAM: u64 = 0x7f00_0000;
const DOORBELL: u64 = 0x0809_0000;
const KINDS: [Kind; 4] = [
    Kind::Smmu { has_two_levels: true },
    Kind::Smmu { has_two_levels: false },
    Kind::Vtd { levels: 4, has_blocks: true },
    Kind::Vtd { levels: 3, has_blocks: false },
];

fn table(domain: u32) -> Table {
    Table { iommu: 0, domain, index: 0 }
}

fn names() -> Names {
    Names { device: Name::new("00:02.0").unwrap().0, container: Name::new("disk").unwrap().0 }
}

fn start(model: &Arc<Model>) -> Result<Unit> {
    let (mut memory, registers) = (Memory::part(model.memory, 0, 1)?, model.registers());
    let remapper: Box<dyn Remapper> = match model.kind {
        Kind::Smmu { .. } => Box::new(Smmu::new(registers, &mut memory)?),
        Kind::Vtd { .. } => Box::new(Vtd::new(registers, &mut memory)?),
    };
    Ok(Unit::new(remapper, memory))
}

/// In each, the requester 0x10 has two chunks from `RAM`.
fn machines() -> impl Iterator<Item = (Arc<Model>, Unit)> {
    KINDS.into_iter().map(|kind| {
        let model = Model::new(kind, Dma::leaked(0x4000_0000, 1 << 20));
        let mut unit = start(&model).unwrap();
        assert!(!model.reaches(0x10, RAM), "{kind:?} starts open");
        unit.attach(&table(3), 0x10, &names()).unwrap();
        assert!(!model.reaches(0x10, RAM), "{kind:?} has a table that does not start empty");
        unit.map(&table(3), RAM..RAM + 2 * CHUNK, Target::Cached).unwrap();
        (model, unit)
    })
}

/// Whether it reaches the range's first and last bytes, and neither of their neighbours.
fn reaches_just(model: &Model, requester: u32, range: Range<u64>) -> bool {
    let edges = [range.start - 1, range.start, range.end - 1, range.end];
    edges.map(|address| model.reaches(requester, address)) == [false, true, true, false]
}

fn reports(unit: &mut Unit, at: u64) -> Vec<String> {
    let mut lines = Vec::new();
    while unit.report_fault(Instant(at), |line| lines.push(line.to_string())) {}
    lines
}

#[test]
fn a_requester_reaches_what_is_in_its_table_and_nothing_else() {
    for (model, mut unit) in machines() {
        let others = RAM + 4 * CHUNK - PAGE..RAM + 5 * CHUNK + PAGE;
        unit.attach(&table(4), 0x108, &names()).unwrap();
        unit.map(&table(4), others.clone(), Target::Uncached).unwrap();
        assert!(reaches_just(&model, 0x10, RAM..RAM + 2 * CHUNK), "{:?}", model.kind);
        assert!(reaches_just(&model, 0x108, others.clone()), "{:?}", model.kind);
        for (requester, address) in [(0x10, others.start), (0x108, RAM), (0x11, RAM), (0x210, RAM)]
        {
            assert!(!model.reaches(requester, address), "{:?}", model.kind);
        }
        assert!(!model.reaches(0x10, RAM + (1 << 39)) && !model.reaches(0x10, RAM + (1 << 48)));
    }
}

#[test]
fn what_the_hardware_has_cached_goes_with_each_change() {
    for (model, mut unit) in machines() {
        // More than either queue holds.
        for _ in 0..200 {
            assert!(model.reaches(0x10, RAM));
            unit.unmap(&table(3), RAM..RAM + CHUNK).unwrap();
            assert!(!model.reaches(0x10, RAM));
            assert!(reaches_just(&model, 0x10, RAM + CHUNK..RAM + 2 * CHUNK), "{:?}", model.kind);
            unit.map(&table(3), RAM..RAM + CHUNK, Target::Cached).unwrap();
        }
    }
}

#[test]
fn entries_have_the_manuals_bits() {
    let doorbells = [Some(0x60_0000_0000_0e4b), Some(0x60_0000_0000_0e4b), None, None];
    let chunks = [0x60_0000_0000_0f41, 0x60_0000_0000_0f41, 0x83, 3];
    for (((model, mut unit), doorbell), chunk) in machines().zip(doorbells).zip(chunks) {
        unit.map(&table(3), DOORBELL..DOORBELL + PAGE, Target::Doorbell).unwrap();
        assert_eq!(model.entry(0x10, DOORBELL), doorbell.map(|flags| DOORBELL | flags));
        assert_eq!(model.entry(0x10, RAM), Some(RAM | chunk));
    }
}

#[test]
fn a_refused_call_changes_nothing() {
    for (model, mut unit) in machines() {
        unit.attach(&table(3), 0x10, &names()).unwrap();
        assert_eq!(unit.attach(&table(4), 0x10, &names()), Err(Errno::EBUSY));
        assert_eq!(unit.attach(&table(3), 1 << 16, &names()), Err(Errno::ERANGE));
        assert_eq!(unit.map(&table(5), 0..PAGE, Target::Cached), Err(Errno::ENOENT));
        for wrong in [0..0, 8..PAGE, 1 << 48..(1 << 48) + PAGE] {
            assert_eq!(unit.map(&table(3), wrong, Target::Cached), Err(Errno::EINVAL));
        }
        if !matches!(model.kind, Kind::Vtd { has_blocks: false, .. }) {
            assert_eq!(unit.unmap(&table(3), RAM..RAM + CHUNK + PAGE), Err(Errno::EINVAL));
        }
        assert!(reaches_just(&model, 0x10, RAM..RAM + 2 * CHUNK) && !model.reaches(0x10, 0));
    }
}

#[test]
fn tables_that_outgrow_their_memory_are_refused() {
    for (model, mut unit) in machines() {
        let page = |n: u64| n << 28..(n << 28) + PAGE;
        let mut outcomes = (16..400).map(|n| unit.map(&table(3), page(n), Target::Cached));
        assert_eq!(outcomes.find_map(Result::err), Some(Errno::ENOMEM));
        assert!(reaches_just(&model, 0x10, RAM..RAM + 2 * CHUNK));
    }
}

#[test]
fn an_invalidation_that_does_not_finish_is_no_success() {
    for (model, mut unit) in machines() {
        model.hang();
        assert_eq!(unit.unmap(&table(3), RAM..RAM + CHUNK), Err(Errno::ETIMEDOUT));
        assert_eq!(unit.unmap(&table(3), RAM..RAM + CHUNK), Err(Errno::EIO));
    }
}

#[test]
fn a_restart_blocks_everything_and_opens_nothing_on_the_way() {
    for (model, _) in machines() {
        assert!(model.reaches(0x10, RAM));
        let mut unit = start(&model).unwrap();
        assert!(!model.reaches(0x10, RAM) && !model.was_reopened());
        unit.attach(&table(4), 0x10, &names()).unwrap();
        unit.map(&table(4), RAM + CHUNK..RAM + 2 * CHUNK, Target::Cached).unwrap();
        assert!(reaches_just(&model, 0x10, RAM + CHUNK..RAM + 2 * CHUNK), "{:?}", model.kind);
    }
}

#[test]
fn an_smmu_that_cannot_be_used_is_left_blocking() {
    let model = Model::new(KINDS[0], Dma::leaked(0, 1 << 16));
    model.poke(smmu::IDR5, 0);
    assert!(model.reaches(0x10, RAM));
    assert_eq!(start(&model).err(), Some(Errno::EOPNOTSUPP));
    assert!(!model.reaches(0x10, RAM));
}

#[test]
fn faults_are_reported_in_order_until_the_hardware_overflows() {
    for (model, mut unit) in machines() {
        for lap in 1..100 {
            model.record(0x10, 0x5000, true);
            model.record(0x10, 0x6000, false);
            model.record(0x18, 0x7000, true);
            let expected = [
                "blocked a write to 0x5000 by 00:02.0 of disk",
                "blocked a read from 0x6000 by 00:02.0 of disk",
                "blocked a write to 0x7000 by requester 0x0018, which has no leave for DMA",
            ];
            assert_eq!(reports(&mut unit, lap * 10 * delay::SECOND), expected);
        }
        (0..200).for_each(|_| model.record(0x10, 0x5000, true));
        let lines = reports(&mut unit, 2000 * delay::SECOND);
        assert_eq!(lines[1..], ["blocked more accesses than could be recorded"]);
        model.record(0x10, 0x8000, true);
        assert_eq!(reports(&mut unit, 3000 * delay::SECOND).len(), 1);
    }
}
