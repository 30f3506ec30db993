//! Naming addresses, and following frame pointers through the core and the services.

use core::fmt;

use tessera_abi::bundle::{Span, Symbol};
use tessera_abi::layout::AREA_SIZE;
use tessera_hal as hal;

use crate::boot::BUNDLE;
use crate::domain::{self, Domain};

const MAX_FRAMES: usize = 48;

/// An address in code, shown by its symbol. `domain` tells apart IC2 domains, which share addresses.
pub struct Place {
    pub address: u64,
    pub domain: &'static Domain,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let symbol = || {
            let owner = [self.domain]
                .into_iter()
                .chain(domain::all())
                .find(|domain| self.address.wrapping_sub(domain.base) < AREA_SIZE)?;
            let symbols: &[Symbol] = BUNDLE.get()?.array(owner.spec.symbols);
            let symbol = symbols
                [..symbols.partition_point(|symbol| symbol.address <= self.address)]
                .last()?;
            let name = BUNDLE
                .get()?
                .array(Span { offset: symbol.name_offset, len: symbol.name_len.into() });
            let offset = Some(self.address - symbol.address)
                .filter(|&offset| offset <= symbol.size.into())?;
            Some((str::from_utf8(name).ok()?, offset, owner.name()))
        };
        match symbol() {
            Some((name, offset, owner)) => write!(f, "{name}+{offset:#x} [{owner}]"),
            None => write!(f, "{:#x}", self.address),
        }
    }
}

/// The return addresses from a frame record on. It survives a broken chain.
pub fn callers(mut frame: u64) -> impl Iterator<Item = u64> {
    let word = |address: u64| {
        Some(
            u64::from(hal::load_checked(address)?)
                | u64::from(hal::load_checked(address + 4)?) << 32,
        )
    };
    core::iter::from_fn(move || {
        let record = Some(frame)
            .filter(|&frame| frame != 0 && frame.is_multiple_of(8) && frame < u64::MAX - 16)?;
        frame = word(record)?;
        word(record + 8).filter(|&address| address != 0).map(hal::without_signature)
    })
    .take(MAX_FRAMES)
}
