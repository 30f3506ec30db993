//! How many lines a device gets.

use tessera_runtime::Instant;

use crate::report::{BURST, Fault, INTERVAL, Reporter};

fn report(reporter: &mut Reporter, address: u64, at: u64) -> Option<String> {
    let (fault, mut said) = (Fault::Access { requester: 0x10, address, write: true }, None);
    reporter.report(fault, Instant(at), |line| said = Some(line.to_string()));
    said
}

#[test]
fn a_flood_gets_one_burst_and_is_then_counted() {
    let mut reporter = Reporter::new(Some(super::names()));
    let shown = (0..1000).filter_map(|page| report(&mut reporter, page << 12, page)).count();
    assert_eq!(shown as u64, BURST);
    let next = report(&mut reporter, 0, INTERVAL).unwrap();
    assert_eq!(next, "blocked a write to 0x0 by 00:02.0 of disk; 968 before it were not shown");
    assert_eq!(report(&mut reporter, 1 << 12, INTERVAL), None);
}

#[test]
fn the_packets_of_one_transfer_make_one_line() {
    let mut reporter = Reporter::new(None);
    let lines = [(0x1000, 0), (0x1040, 10), (0x1040, INTERVAL), (0x2000, INTERVAL)];
    let shown = lines.map(|(address, at)| report(&mut reporter, address, at).is_some());
    assert_eq!(shown, [true, false, true, true]);
}
