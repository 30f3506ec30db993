use std::panic::catch_unwind;

use super::*;

fn report(case: fn(&mut Mutator) -> bool) -> String {
    *catch_unwind(|| fuzz(500, case)).unwrap_err().downcast().unwrap()
}

#[test]
fn a_length_that_overflows_is_found_and_its_seed_named() {
    let report = report(|mutator| {
        let header = mutator.bytes(b"MAGC\x10\0\0\0");
        let Some(&len) = header.strip_prefix(b"MAGC").and_then(<[u8]>::first_chunk) else {
            return false;
        };
        u32::from_le_bytes(len).checked_add(8).unwrap() > 0
    });
    assert!(report.contains("TESSERA_FIRST_SEED=") && report.contains("input: \"MAGC"), "{report}");
}

#[test]
fn a_search_whose_inputs_are_all_refused_fails() {
    assert!(report(|_| false).starts_with("0 of "));
}

#[test]
fn a_seed_gives_the_same_inputs_each_time() {
    let inputs = |seed| {
        let mut mutator = Mutator::new(seed);
        [(); 50].map(|()| (mutator.bytes(b""), mutator.rough_text(&["a=1,b", ""])))
    };
    assert_eq!(inputs(1), inputs(1));
    assert_ne!(inputs(1), inputs(2));
}
