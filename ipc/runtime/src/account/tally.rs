//! Which processes have added how much to something that several may write.

use alloc::vec::Vec;

use super::{Charge, Kind};

/// Shows a file's pages as held by those who wrote them. The latest to come are taken to be the first to go.
#[derive(Default)]
pub struct Tally(Vec<Charge>);

impl Tally {
    /// Beyond this many changes of writer, pages are shown as nobody's.
    const MAX_RUNS: usize = 64;

    pub fn grow(&mut self, bytes: u32) {
        if !self.0.last_mut().is_some_and(|last| last.extend(bytes))
            && self.0.len() < Self::MAX_RUNS
            && self.0.try_reserve(1).is_ok()
        {
            self.0.push(Charge::shown(Kind::Shared, bytes));
        }
    }

    pub fn shrink(&mut self, mut bytes: u64) {
        while let Some(rest) = self.0.last_mut().and_then(|last| last.reduce(bytes)) {
            self.0.pop();
            bytes = rest;
        }
    }
}
