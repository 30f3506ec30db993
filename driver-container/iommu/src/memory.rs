//! The memory that holds an IOMMU's tables and queues, by physical address.
//!
//! Not every IOMMU sees the CPU's caches, so every access here goes past them, and is complete before
//! the next. Tables seldom change.

use tessera_drivers::io::Dma;
use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::PAGE_SIZE;

pub struct Memory {
    all: Dma,
    free: Dma,
}

impl Memory {
    /// The `nth` of `count` equal parts.
    pub fn part(mut arena: Dma, nth: usize, count: usize) -> Result<Self> {
        let len = arena.size() / count / PAGE_SIZE * PAGE_SIZE;
        let all = arena.take(nth * len, 1).and_then(|_| arena.take(len, 1));
        all.map(|all| Self { all, free: all }).ok_or(Errno::ENOMEM)
    }

    /// Zeros, for good, aligned to `len`, which is a power of two.
    pub fn take(&mut self, len: usize) -> Result<u64> {
        let taken = self.free.take(len, len).ok_or(Errno::ENOMEM)?;
        (0..len / 8).for_each(|index| taken.write(index * 8, 0u64));
        taken.evict(0, len);
        Ok(taken.bus_address(0))
    }

    pub fn take_page(&mut self) -> Result<u64> {
        self.take(PAGE_SIZE)
    }

    fn offset(&self, address: u64) -> usize {
        address.wrapping_sub(self.all.bus_address(0)) as usize
    }

    pub fn get(&self, address: u64) -> u64 {
        self.all.evict(self.offset(address), 8);
        self.all.read(self.offset(address))
    }

    /// Writes the first word last, because that is where an entry says that it is valid.
    pub fn set(&self, address: u64, words: &[u64]) {
        for (index, &word) in words.iter().enumerate().rev() {
            let offset = self.offset(address) + index * 8;
            self.all.write(offset, word);
            self.all.evict(offset, 8);
        }
    }

    /// The table that the entry at `address` leads to. An empty entry gets a new page, with `flags`.
    pub fn table_below(&mut self, address: u64, flags: u64) -> Result<u64> {
        if self.get(address) == 0 {
            let table = self.take_page()?;
            self.set(address, &[table | flags]);
        }
        Ok(self.get(address) & !flags)
    }
}
