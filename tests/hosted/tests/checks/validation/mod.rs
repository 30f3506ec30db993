//! Every combination of a call's words within some bounds. The core must refuse exactly the wrong ones, and
//! a refusal must change nothing.

mod leases;
mod native;

use tessera_hal::{paging, pool, ram};

/// It follows every atomic, every page-table entry, and how much memory is free.
fn state() -> [u64; 4] {
    [core::model::digest(), paging::digest(), pool::usage().1 as u64, ram::usage().free as u64]
}

/// Every way to take one from each list.
fn combinations(lists: &[&[u64]]) -> Vec<Vec<u64>> {
    lists.iter().fold(vec![Vec::new()], |heads, list| {
        heads
            .iter()
            .flat_map(|head| list.iter().map(|&last| [head, &[last][..]].concat()))
            .collect()
    })
}
