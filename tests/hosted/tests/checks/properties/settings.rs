//! What is written to a control group's files.

#[path = "../../../../../services/fs/src/cgroupfs/values.rs"]
mod values;

use self::values::{Limit, MICROSECOND, bandwidth, changes, memory_limit, task_limit};

#[test]
fn a_limit_is_refused_or_shown_in_a_form_that_means_the_same() {
    let samples = ["max", "64M", "0x1000", "017", "20", "10000 100000", "+cpu -memory +pids"];
    tessera_mutator::fuzz(1000, |mutator| {
        let text = String::from_utf8_lossy(&mutator.rough_text(&samples)).into_owned();
        for read in [memory_limit, task_limit] {
            assert!(read(&text).iter().all(|&it| read(&Limit(it, 1).to_string()) == Ok(it)));
        }
        assert!(changes(&text).iter().all(|(on, off)| !on.intersects(*off)));
        let Ok((quota, _)) = bandwidth(&text) else { return false };
        let (again, _) = bandwidth(&Limit(quota, MICROSECOND).to_string()).unwrap();
        assert_eq!(again / MICROSECOND, quota / MICROSECOND);
        true
    });
}
