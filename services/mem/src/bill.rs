//! What a space in a budget pays for beside its pages: its records, its page tables, and in advance the frames
//! that the core may map for it.

use tessera_runtime::account::{self, BudgetId, Kind};
use tessera_runtime::{Frame, SpaceId};

use crate::frames::{FramePool, Payer};
use crate::regions::Region;
use crate::space::{Editor, Space};
use crate::state::State;
use crate::{PAGE, kernel};

/// The most frames that are paid for in advance.
const ADVANCE: u32 = 64;

/// While it has a budget it always has some bytes in that, which keep it from being reused.
#[derive(Default)]
pub struct Bill {
    budget: BudgetId,
    /// In bytes.
    records: u64,
    tables: u64,
    /// In frames.
    advance: u32,
}

impl Bill {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.budget != BudgetId::ROOT
    }

    /// The core has mapped a frame for the space.
    #[inline]
    pub fn spend(&mut self, frame: Frame, pool: &mut FramePool) {
        if self.advance != 0 {
            self.advance -= 1;
            pool.set_payer(frame, Payer::new(self.budget, Kind::Anonymous));
        }
    }

    fn refund_advance(&mut self) {
        self.budget.give(Kind::Anonymous, u64::from(core::mem::take(&mut self.advance)) * PAGE);
    }

    fn revise(budget: BudgetId, kind: Kind, bytes: &mut u64, new: u64) {
        match core::mem::replace(bytes, new) {
            old if old < new => budget.add(kind, new - old),
            old if old > new => budget.give(kind, old - new),
            _ => {}
        }
    }
}

impl Drop for Bill {
    #[inline]
    fn drop(&mut self) {
        if self.is_open() {
            self.refund_advance();
            self.budget.give(Kind::PageTables, self.tables);
            self.budget.give(Kind::Mappings, self.records);
        }
    }
}

impl Space {
    /// In bytes. A tree's nodes are about half full.
    pub fn records(&self) -> u64 {
        (size_of::<Self>() + 2 * self.regions.count() * size_of::<Region>()) as u64
    }

    /// Has the root caller's budget pay for it from now on. Returns whether another did.
    #[inline]
    pub fn bill_caller(&mut self) -> bool {
        let is_new = self.bill.budget != account::budget();
        if is_new {
            self.open_bill();
        }
        is_new
    }

    #[cold]
    fn open_bill(&mut self) {
        let records = self.records();
        self.is_paid_for = true;
        self.bill = Bill {
            budget: account::force(Kind::Mappings, records),
            records,
            tables: 0,
            advance: 0,
        };
    }

    #[cold]
    pub fn update_bill(&mut self) {
        let (records, tables) = (self.records(), kernel::count_tables(self.id).unwrap_or(0) * PAGE);
        Bill::revise(self.bill.budget, Kind::Mappings, &mut self.bill.records, records);
        Bill::revise(self.bill.budget, Kind::PageTables, &mut self.bill.tables, tables);
    }
}

impl Editor<'_> {
    /// As [`Space::bill_caller`], for a space that the core may have an allowance for.
    #[inline]
    pub fn bill_caller(&mut self) {
        if self.space.bill_caller() {
            self.published.allow_only(0);
        }
    }

    /// Lets the core serve the next faults of a space that is the root caller's, as far as its budget has room.
    #[inline]
    pub fn renew_allowance(&mut self) {
        if self.space.bill.is_open() {
            self.pay_in_advance();
        } else {
            self.published.allow_freely(self.frames.zero());
        }
    }

    #[cold]
    fn pay_in_advance(&mut self) {
        let bill = &mut self.space.bill;
        let bytes = u64::from(ADVANCE - bill.advance) * PAGE;
        // The last of the room is left for whoever needs it now.
        if self.published.exists() && bill.budget.first_without(2 * bytes).is_none() {
            bill.budget.add(Kind::Anonymous, bytes);
            bill.advance = ADVANCE;
        }
        self.published.allow_only(bill.advance);
    }

    pub fn revoke_allowance(&mut self) {
        self.published.allow_only(0);
        self.space.bill.refund_advance();
    }
}

impl State {
    /// Takes back what has been paid in advance within a budget. Returns whether there was any.
    pub fn recount(&mut self, budget: BudgetId) -> bool {
        let has_advance = |space: &crate::spaces::Locked| {
            space.bill.advance != 0 && budget.contains(space.bill.budget)
        };
        let next = |state: &Self, after: Option<SpaceId>| {
            state.spaces_after(after).find(has_advance).map(|space| space.id)
        };
        let mut last = None;
        while let Some(id) = next(self, last) {
            self.edit(id).into_iter().for_each(|mut editor| editor.revoke_allowance());
            last = Some(id);
        }
        last.is_some()
    }
}
