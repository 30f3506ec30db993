//! Random transactions, cut short at random.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::Write;
use crate::host::after_power_cut;

/// The first and last bytes of each block that is in use, as metadata or as a file's data.
type Model = BTreeMap<u64, ([u8; 4], u8)>;

/// Gives the model after each transaction, and the number of events by its end.
fn work(
    it: &mut Mounted,
    format: Format,
    mut model: Model,
    random: &mut Rng,
) -> Vec<(usize, Model)> {
    let mut writer = it.start(format);
    let (mut history, mut data) = (vec![(0, model.clone())], Vec::new());
    for _ in 0..120 {
        let mut freed = Vec::new();
        let most = if random.u8(..10) == 0 { 150 } else { 12 };
        for _ in 0..random.usize(1..most) {
            let (block, byte) = (random.u64(..200), random.u8(..));
            let head = if random.u8(..8) == 0 { MAGIC } else { [byte; 4] };
            let bytes = [&head[..], &[byte; SIZE - 4]].concat();
            match (model.contains_key(&block), random.bool()) {
                (true, true) if !data.contains(&block) => {
                    it.store.modify(block).unwrap().copy_from_slice(&bytes);
                }
                (true, _) => {
                    it.store.forget(block);
                    data.retain(|&other| other != block);
                    freed.push(block);
                    model.remove(&block);
                    continue;
                }
                (false, true) if !freed.contains(&block) => {
                    it.disk.write(&[Write { offset: block * SIZE as u64, bytes: &bytes }]).unwrap();
                    data.push(block);
                }
                (false, _) => it.store.create(block, None).unwrap().copy_from_slice(&bytes),
            }
            model.insert(block, (head, byte));
        }
        it.fill(200, 0);
        it.store.commit(&mut writer).unwrap();
        history.push((it.disk.events().len(), model.clone()));
        if random.u8(..100) == 0 {
            writer.empty().unwrap();
        }
    }
    history
}

fn holds(it: &mut Mounted, model: &Model) -> bool {
    model.iter().all(|(&block, &(head, byte))| {
        let bytes = it.store.read(block).unwrap();
        bytes[..4] == head && bytes[SIZE - 1] == byte
    })
}

#[test]
fn a_replay_gives_the_last_commit_or_the_one_in_flight() {
    let (mut image, mut model, mut random) = (blank(), Model::new(), Rng::with_seed(1));
    // Each life starts from the wreck of the last.
    for life in 0..8 {
        let mut it = Mounted::new(image.clone(), [64, 4096][life / 4], Replay::ToDisk).unwrap();
        let format = Format { wide: life & 1 != 0, checksums: life & 2 != 0 };
        let history = work(&mut it, format, model.clone(), &mut random);
        let (start, events) = (image.clone(), it.disk.events());
        let tail = |event: &Event| matches!(event, Event::Write { offset: SUPERBLOCK, .. });
        let tails: Vec<_> = (0..events.len()).filter(|&index| tail(&events[index])).collect();
        for turn in 0..60 {
            // Half of the cuts fall near a checkpoint.
            let near = (tails[random.usize(..tails.len())] + random.usize(..20)).saturating_sub(8);
            let cut =
                if turn % 2 == 0 { near.min(events.len()) } else { random.usize(..events.len()) };
            image = after_power_cut(&start, &events[..cut], random.u64(..));
            let mut seen = Mounted::new(image.clone(), 64, Replay::ToMemory).unwrap();
            let done = history.iter().rposition(|&(end, _)| end <= cut).unwrap();
            let found = history[done..].iter().take(2).find(|(_, model)| holds(&mut seen, model));
            model = found.unwrap_or_else(|| panic!("life {life}, cut {cut}")).1.clone();
            assert!(seen.disk.events().is_empty());

            // The replay itself is cut short, and done again.
            let first = Mounted::new(image.clone(), 64, Replay::ToDisk).unwrap();
            let events = first.disk.events();
            let again = after_power_cut(&image, &events[..random.usize(..=events.len())], 1);
            assert!(holds(&mut Mounted::new(again, 64, Replay::ToDisk).unwrap(), &model));
        }
    }
}
