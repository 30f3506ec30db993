use super::host::divider;
use super::mock::{BASE_HZ, BUS, Kind, Mock};
use super::registers::{HAS_ADMA2, HAS_HIGH_SPEED, HAS_SDMA};
use super::*;
use crate::disk::tests::{pattern, read, write};

const MODES: [u32; 3] = [HAS_ADMA2 | HAS_SDMA, HAS_SDMA, 0];

fn rig(capabilities: u32, kind: Kind) -> (Result<Sd<Mock, Mock>>, Mock) {
    let arena = Dma::leaked(BUS, MEMORY);
    let mock = Mock::new(capabilities | HAS_HIGH_SPEED | (BASE_HZ / 1_000_000) << 8, kind, arena);
    (Sd::new(mock.clone(), mock.clone(), Quirks::default(), arena), mock)
}

fn usual(capabilities: u32) -> (Sd<Mock, Mock>, Mock) {
    let (disk, mock) = rig(capabilities, Kind::HighCapacity);
    (disk.unwrap(), mock)
}

#[test]
fn each_kind_of_card_is_set_up_and_addressed_in_each_way_of_moving_data() {
    let cards = [(Kind::Version1, 2 << 30, 25_000_000), (Kind::HighCapacity, 64 << 30, 50_000_000)];
    for ((kind, bytes, hz), mode) in cards.into_iter().flat_map(|it| MODES.map(|mode| (it, mode))) {
        let (disk, mock) = rig(mode, kind);
        let disk = disk.unwrap();
        assert_eq!((disk.geometry().bytes, mock.lock().hz()), (bytes, hz));
        assert!(mock.lock().card.is_wide);
        for len in [512, 1024, 300 << 10] {
            let (data, offset) = (pattern(len, len as u64), bytes - len as u64);
            write(&disk, offset, &data).unwrap();
            assert!(read(&disk, offset, len).unwrap() == data);
            assert_eq!(mock.lock().card.sectors[&(bytes / 512 - 1)], data[len - 512..]);
        }
    }
}

#[test]
fn an_empty_slot_is_no_medium() {
    assert_eq!(rig(0, Kind::Absent).0.err(), Some(Errno::ENOMEDIUM));
}

#[test]
fn a_glitch_is_retried_and_a_bad_line_slows_the_card_down() {
    for mode in MODES {
        let ((disk, mock), data) = (usual(mode), pattern(4096, 1));
        mock.lock().card.glitches = 1;
        write(&disk, 0, &data).unwrap();
        assert_eq!(mock.lock().card.resets, 1);
        mock.lock().card.fails_when_fast = true;
        assert_eq!(read(&disk, 0, 4096), Ok(data));
        assert_eq!(mock.lock().hz(), 25_000_000);
    }
}

#[test]
fn a_write_that_the_card_cannot_program_fails() {
    let (disk, mock) = usual(0);
    mock.lock().card.cannot_program = true;
    assert_eq!(write(&disk, 0, &[1; 1024]), Err(Errno::EREMOTEIO));
    assert_eq!(read(&disk, 0, 512), Ok(vec![0; 512]));
}

#[test]
fn a_hung_controller_fails_requests_until_it_answers_again() {
    let (disk, mock) = usual(HAS_ADMA2);
    mock.lock().is_hung = true;
    assert_eq!(read(&disk, 0, 512), Err(Errno::EREMOTEIO));
    mock.lock().is_hung = false;
    assert_eq!(read(&disk, 0, 512), Ok(vec![0; 512]));
}

#[test]
fn another_card_is_never_written_in_the_first_ones_place() {
    let (disk, mock) = usual(HAS_ADMA2);
    mock.lock().card.kind = Kind::Absent;
    assert_eq!(write(&disk, 0, &[1; 512]), Err(Errno::EREMOTEIO));
    mock.lock().card.kind = Kind::HighCapacity;
    mock.lock().card.serial = 2;
    assert_eq!(write(&disk, 0, &[1; 512]), Err(Errno::EREMOTEIO));
    assert!(mock.lock().card.sectors.is_empty());
    mock.lock().card.serial = 0;
    assert_eq!(write(&disk, 0, &[1; 512]), Ok(()));
}

#[test]
fn the_clock_is_never_divided_to_above_the_rate_wanted() {
    assert_eq!(divider(250_000_000, 400_000, 2), 0x39 << 8 | 1 << 6);
    assert_eq!(divider(250_000_000, 50_000_000, 2), 3 << 8);
    assert_eq!(divider(50_000_000, 50_000_000, 2), 0);
    // Before version 3, only by powers of two.
    assert_eq!(divider(52_000_000, 400_000, 1), 0x80 << 8);
    assert_eq!(divider(52_000_000, 25_000_000, 1), 2 << 8);
}
