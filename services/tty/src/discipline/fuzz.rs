//! Any keys and any output, under settings that keep changing.

use tessera_mutator::{Mutator, fuzz};
use zerocopy::IntoBytes;

use super::*;

const KEYS: [&str; 3] = [
    "one twö\t3\x7f\x7f\x17\x12\r",
    "\x16\x03\x13a\x01\t\x11\x15\n\x04",
    "ÿ𝄞_\x08\x1c\x1a\r\n\x04",
];

fn step(discipline: &mut Discipline, mutator: &mut Mutator) {
    let keys = mutator.rough_text(&KEYS).repeat(*mutator.pick(&[1, 1, 1, 1, 1, 1, 1, 200]));
    let keys = &keys[..keys.len().min(2 * MAX_LINE)];
    match mutator.u8(..16) {
        0..6 => {
            let room = discipline.room();
            let taken = discipline.receive(keys, drop);
            assert!(taken <= keys.len() && (taken > 0 || room == 0 || keys.is_empty()));
        }
        6..8 => assert!(discipline.write(keys) <= keys.len()),
        8..11 => {
            let mut termios = if mutator.bool() { Termios::default() } else { discipline.termios };
            let flags = [&mut termios.input, &mut termios.output, &mut termios.local];
            flags.into_iter().for_each(|it| *it ^= mutator.u32(..) & mutator.u32(..));
            mutator.overwrite(termios.as_mut_bytes());
            discipline.set_termios(termios);
        }
        11 => {
            if let Some(len) = discipline.peek().map(<[u8]>::len) {
                discipline.consume(mutator.usize(len.min(1)..=len));
            }
        }
        12 => discipline.output.consume(mutator.usize(..=discipline.output.peek().len())),
        13 => {
            let flows = [Flow::Running, Flow::Paused, Flow::Suspended];
            discipline.output.change_flow(*mutator.pick(&flows), *mutator.pick(&flows));
        }
        14 => discipline.output.send_urgently(mutator.u8(..)),
        _ if mutator.bool() => discipline.output.discard_unsent(),
        _ => discipline.flush_input(),
    }
}

#[test]
fn the_discipline_keeps_to_its_buffers_and_all_that_it_counts_can_be_read() {
    fuzz(40, |mutator| {
        let mut discipline = Discipline::new().unwrap();
        let room = |it: &Discipline| (it.input.capacity(), it.line.capacity());
        let reserved = room(&discipline);
        for _ in 0..40 {
            step(&mut discipline, mutator);
            assert_eq!(room(&discipline), reserved);
        }
        let (unread, mut read) = (discipline.unread(), 0);
        while let Some(len) = discipline.peek().map(<[u8]>::len) {
            discipline.consume(len);
            read += len;
        }
        assert_eq!((read, discipline.room()), (unread, INPUT_LIMIT));
        read != 0
    });
}
