//! Address tokens: tables of records, mapped into each domain that holds their capability.
//! Mapping grants, and unmapping revokes.

use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use tessera_abi::Access;
use tessera_abi::layout::PAGE_SIZE;
use tessera_abi::token::{Record, Table};
use tessera_guards::Guard;
use tessera_hal::SpinLock;
use tessera_hal::pool::TokenPage;

use crate::domain::{self, Domain};

#[derive(Clone, Copy)]
struct Page {
    records: TokenPage,
    /// The only holder, besides IC0, that it is mapped for, if it is not for them all.
    writer: Option<usize>,
}

struct Store {
    pages: Vec<Page>,
    /// A bit for each domain that has them mapped.
    holders: u32,
    records: u32,
}

static STORES: [SpinLock<Store>; Table::COUNT] =
    [const { SpinLock::new(Store { pages: Vec::new(), holders: 0, records: 0 }) }; _];

static OVERSEER: AtomicUsize = AtomicUsize::new(0);

/// Lets a holder have every server's later pages, as IC0 has.
pub fn set_overseer(domain: u32) {
    OVERSEER.store(domain as usize, Relaxed);
}

fn map(table: Table, index: usize, page: Page, domain: &Domain) -> Option<()> {
    let sees_all = domain.is_core() || domain.id == OVERSEER.load(Relaxed);
    let is_its = Guard::EventPages.allows(sees_all || page.writer.is_none_or(|id| id == domain.id));
    if table == Table::Events {
        domain.info.event_pages[index].store(is_its.into(), Relaxed);
    }
    if !is_its {
        return Some(());
    }
    let access = if table.writable() { Access::READ | Access::WRITE } else { Access::READ };
    domain.map(table.offset() + (index * PAGE_SIZE) as u64, page.records.frame(), access)
}

/// Makes the table hold record `index`, for every holder too, and returns the record's page.
pub fn extend(table: Table, index: u32) -> Option<TokenPage> {
    extend_for(table, index, None)
}

/// As [`extend`], but of the holders only the domain `writer`, if there is one, gets the new pages.
pub fn extend_for(table: Table, index: u32, writer: Option<usize>) -> Option<TokenPage> {
    let mut store = STORES[table as usize].lock();
    let wanted = index as usize * table.record_size() / PAGE_SIZE;
    if wanted >= table.span() as usize / PAGE_SIZE {
        return None;
    }
    if index >= store.records {
        // An attempt that ran out of memory may have been for another writer.
        let first = (store.records as usize * table.record_size()).div_ceil(PAGE_SIZE);
        if store.pages.get(first).is_some_and(|page| page.writer != writer) {
            let offsets =
                table.offset() + (first * PAGE_SIZE) as u64..table.offset() + table.span();
            domain::all().for_each(|domain| domain.unmap(offsets.clone()));
            store.pages[first..].iter_mut().for_each(|page| page.writer = writer);
        }
        while store.pages.len() <= wanted {
            store.pages.try_reserve(1).ok()?;
            store.pages.push(Page { records: TokenPage::new()?, writer });
        }
        let holders = || domain::all().filter(|domain| store.holders & 1 << domain.id != 0);
        for page in first..=wanted {
            holders().try_for_each(|domain| map(table, page, store.pages[page], domain))?;
        }
        holders()
            .for_each(|domain| domain.info.token_records[table as usize].store(index + 1, Release));
        store.records = index + 1;
    }
    Some(store.pages[wanted].records)
}

/// The core's own, writable, view of a record, which is made if it is missing.
pub fn record<R: Record>(index: u32) -> Option<&'static R> {
    extend(R::TABLE, index).map(|page| page.record(index as usize))
}

/// Maps the tables that `domain` has the capability for, and unmaps the others. IC0 has them all.
pub fn update_holder(domain: &Domain) -> Option<()> {
    for (table, store) in Table::ALL.into_iter().zip(&STORES) {
        let mut store = store.lock();
        let (bit, count) = (1 << domain.id, &domain.info.token_records[table as usize]);
        let entitled = domain.is_core() || domain.capabilities.holds(table.capability());
        if entitled && store.holders & bit == 0 {
            store.holders |= bit;
            store
                .pages
                .iter()
                .enumerate()
                .try_for_each(|(index, &page)| map(table, index, page, domain))?;
            count.store(store.records, Release);
        } else if !entitled && store.holders & bit != 0 && Guard::TokenRevocation.is_on() {
            store.holders &= !bit;
            count.store(0, Release);
            domain.unmap(table.offset()..table.offset() + table.span());
        }
    }
    Some(())
}
