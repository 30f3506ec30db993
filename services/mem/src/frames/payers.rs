//! Which budget pays for each frame: that of whoever first needed it, until it is freed.

use tessera_interfaces::Result;
use tessera_runtime::Frame;
use tessera_runtime::account::{self, BudgetId, Credit, Kind};

use super::{FramePool, Need, locate};
use crate::PAGE;

const KINDS: [Kind; 3] = [Kind::Anonymous, Kind::Shared, Kind::Cache];

/// A budget's number above the place of a kind in [`KINDS`], or 0 for nobody.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Payer(u16);

impl Payer {
    pub const NOBODY: Self = Self(0);

    pub fn new(budget: BudgetId, kind: Kind) -> Self {
        let place = KINDS.iter().position(|&it| it == kind).unwrap_or(0) as u16;
        if budget == BudgetId::ROOT { Self::NOBODY } else { Self(budget.0 << 2 | place) }
    }

    pub fn budget(self) -> BudgetId {
        BudgetId(self.0 >> 2)
    }

    fn kind(self) -> Kind {
        KINDS[usize::from(self.0 & 3)]
    }

    #[cold]
    pub(super) fn refund(&mut self) {
        self.budget().give(self.kind(), PAGE);
        *self = Self::NOBODY;
    }
}

impl FramePool {
    /// Allocates frames of any contents at the root caller's expense.
    #[inline]
    pub(super) fn buy(&mut self, into: &mut [Frame], need: Need, kind: Kind) -> Result<()> {
        if self.moving.is_none() && account::budget() == BudgetId::ROOT {
            return self.take(into, need);
        }
        self.buy_from_budget(into, need, kind)
    }

    #[cold]
    fn buy_from_budget(&mut self, into: &mut [Frame], need: Need, kind: Kind) -> Result<()> {
        // fs holds locks, so it cannot wait for a process to be killed.
        let credit = if need == Need::File { Credit::UntilReturn } else { Credit::None };
        let bytes = into.len() as u64 * PAGE;
        let payer = match self.moving {
            _ if into.is_empty() => return Ok(()),
            Some(payer) => {
                payer.budget().add(payer.kind(), bytes);
                payer
            }
            None => Payer::new(account::take(kind, bytes, credit)?, kind),
        };
        self.take(into, need).inspect_err(|_| payer.budget().give(payer.kind(), bytes))?;
        into.iter().for_each(|&frame| self.set_payer(frame, payer));
        Ok(())
    }

    /// For a frame that has been paid for.
    pub fn set_payer(&mut self, frame: Frame, payer: Payer) {
        let (number, index) = locate(frame);
        self.chunks[number].as_mut().expect("a frame in use is owned").payers[index] = payer;
    }

    pub fn payer(&self, frame: Frame) -> Payer {
        let (number, index) = locate(frame);
        self.chunks
            .get(number)
            .and_then(Option::as_ref)
            .map_or(Payer::NOBODY, |it| it.payers[index])
    }
}
