//! The applications, and the sessions that are open with each.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use tessera_interfaces::recovery::Recovery;
use tessera_interfaces::trusted::{Code, Listing, Operation, Parameter, TrustedApplication, Uuid};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut, Peer};

/// With each application, whose heap they take.
const MAX_SESSIONS: usize = 64;

static INIT: Peer<dyn Recovery> = Peer::new();

pub struct Application {
    listing: Listing,
    server: &'static dyn TrustedApplication,
    turn: Mutex<()>,
}

pub struct Sessions {
    applications: Vec<Application>,
    /// Each one's application, and the last id that was given.
    open: Mutex<(BTreeMap<u32, usize>, u32)>,
}

impl Sessions {
    pub fn new(listings: &[Listing]) -> Self {
        let find = |&listing: &Listing| {
            let server =
                Peer::in_domain(listing.domain).expect("xtask gives the front a route to each");
            Application { listing, server, turn: Mutex::new(()) }
        };
        Self { applications: listings.iter().map(find).collect(), open: Mutex::default() }
    }

    /// Gives out an id, which the application has yet to hear of.
    pub fn open(&self, uuid: Uuid) -> Result<u32, Code> {
        let index = self.applications.iter().position(|it| it.listing.uuid == uuid);
        let (index, (open, last)) = (index.ok_or(Code::ITEM_NOT_FOUND)?, &mut *self.open.lock());
        if open.values().filter(|&&other| other == index).count() >= MAX_SESSIONS {
            return Err(Code::OUT_OF_MEMORY);
        }
        *last = last.wrapping_add(1);
        while *last == 0 || open.contains_key(last) {
            *last = last.wrapping_add(1);
        }
        open.insert(*last, index);
        Ok(*last)
    }

    pub fn application(&self, session: u32) -> Result<&Application, Code> {
        let index = self.open.lock().0.get(&session).copied();
        index.map(|index| &self.applications[index]).ok_or(Code::BAD_PARAMETERS)
    }

    pub fn close(&self, session: u32) {
        self.open.lock().0.remove(&session);
    }
}

impl Application {
    /// The inner result is the application's own. If it dies, this waits until it is back: nothing runs
    /// in this world between calls.
    pub fn perform(
        &self,
        operation: &Operation,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(Code, [Parameter; 4]), Code> {
        let (_turn, mut changed) = (self.turn.lock(), Default::default());
        match self.server.perform(operation, Lease::new(input), LeaseMut::new(output), &mut changed)
        {
            Ok(code) => Ok((Code(code), changed)),
            Err(Errno::ENOMEM) => Err(Code::OUT_OF_MEMORY),
            Err(_) => {
                let _ = INIT.await_return(self.listing.domain, false);
                Err(Code::TARGET_DEAD)
            }
        }
    }
}
