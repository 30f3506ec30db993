// SPDX-License-Identifier: GPL-2.0
//! What Linux has offered. devmgr names each, and fs then calls back, so Linux's CPU cannot be the
//! thread that tells it.

use alloc::vec::Vec;

use tessera_drivers::io::{Claimed, Dma, devmgr};
use tessera_interfaces::Result;
use tessera_interfaces::disks::Geometry;
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::hardware::{Export, Label, Role};
use tessera_runtime::sync::{Condvar, Mutex, Once};
use tessera_runtime::{Errno, Instant, Wait, log};

use crate::bounce::Bounce;

/// `struct tessera_offer`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Offer {
    pattern: Label,
    number: DeviceNumber,
    minors: u32,
    mode: u32,
    identity: u32,
    role: u32,
    geometry: Geometry,
    bounce: u64,
    bounce_size: usize,
}

impl Offer {
    fn role(&self) -> Role {
        [Role::Disk, Role::Link, Role::Character][self.role as usize]
    }
}

struct Entry {
    offer: Offer,
    /// What devmgr has given it.
    number: Option<DeviceNumber>,
    /// It has gone or come back, and no new user has come since.
    was_away: bool,
}

struct List {
    entries: Vec<Entry>,
    /// How many of them devmgr has been told of.
    announced: usize,
}

pub struct Exports {
    list: Mutex<List>,
    added: Condvar,
    announced: Condvar,
    /// Linux's RAM, and its address.
    memory: Once<(Dma, u64)>,
    bounce: Once<Bounce>,
}

pub static EXPORTS: Exports = Exports {
    list: Mutex::new(List { entries: Vec::new(), announced: 0 }),
    added: Condvar::new(),
    announced: Condvar::new(),
    memory: Once::new(),
    bounce: Once::new(),
};

impl Exports {
    pub fn set_memory(&self, device: &Claimed) {
        self.memory.get_or_init(|| (device.arena(), device.description().dma.address));
    }

    /// Something that has come back keeps its entry. A disk with no sector size is one that has gone.
    pub fn add(&self, offer: &Offer) {
        if let (Role::Disk, Some(&(mut ram, start))) = (offer.role(), self.memory.get()) {
            self.bounce.get_or_init(|| {
                ram.take((offer.bounce - start) as usize, 1);
                Bounce::new(ram.take(offer.bounce_size, 1).expect("it is in RAM"), offer.bounce)
            });
        }
        let entries = &mut self.list.lock().entries;
        let is_same =
            |it: &&mut Entry| (it.offer.role, it.offer.identity) == (offer.role, offer.identity);
        match entries.iter_mut().find(is_same) {
            Some(entry) if offer.role() == Role::Disk && offer.geometry.sector == 0 => {
                entry.was_away = true;
            }
            Some(entry) => (entry.offer, entry.was_away) = (*offer, true),
            None => entries.push(Entry { offer: *offer, number: None, was_away: false }),
        }
        self.added.notify_all();
    }

    pub fn announce_pending(&self) {
        loop {
            let list = self.list.lock();
            let index = list.announced;
            let Some(&Entry { offer, .. }) = list.entries.get(index) else { return };
            drop(list);
            let Offer { pattern: name, number, minors, mode, identity, .. } = offer;
            let export = Export { name, number, minors, mode, index: identity, domain: 0 };
            let named = devmgr().export(offer.role(), &export).inspect_err(|why| {
                let pattern = name.split(|&byte| byte == 0).next().unwrap_or_default();
                log!("cannot export {}: {why:?}", pattern.escape_ascii());
            });
            let mut list = self.list.lock();
            (list.entries[index].number, list.announced) = (named.ok(), index + 1);
            self.announced.notify_all();
        }
    }

    /// Waits until devmgr has been told of all that there is.
    pub fn await_announcements(&self, deadline: Instant) {
        let mut list = self.list.lock();
        while list.announced < list.entries.len()
            && self.announced.wait(&mut list, Wait::Uninterruptible, deadline).is_ok()
        {}
    }

    pub fn announce_for_ever(&self) -> ! {
        loop {
            self.announce_pending();
            let mut list = self.list.lock();
            if list.announced == list.entries.len() {
                let _ = self.added.wait(&mut list, Wait::Uninterruptible, Instant::NEVER);
            }
        }
    }

    /// One that has been away may have been changed elsewhere, so it is only for a `new_user`.
    #[inline]
    pub fn disk(&self, identity: u32, new_user: bool) -> Option<Result<(Geometry, &Bounce)>> {
        let entries = &mut self.list.lock().entries;
        let is_it =
            |it: &&mut Entry| (it.offer.role(), it.offer.identity) == (Role::Disk, identity);
        let entry = entries.iter_mut().find(is_it)?;
        entry.was_away &= !new_user;
        let found = (entry.offer.geometry, self.bounce.get()?);
        Some(if entry.was_away { Err(Errno::EREMOTEIO) } else { Ok(found) })
    }

    /// The identity of the character device that has this number.
    pub fn character(&self, number: DeviceNumber) -> Option<u32> {
        let is_it = |it: &&Entry| (it.offer.role(), it.number) == (Role::Character, Some(number));
        self.list.lock().entries.iter().find(is_it).map(|it| it.offer.identity)
    }
}
