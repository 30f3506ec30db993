//! An image as the scanner sees it: its code, the functions in that, and what else may point there.

use std::ops::Range;

use anyhow::{Result, ensure};
use object::Object;
use tessera_abi::layout::PAGE_SIZE;

use crate::image::elf::{Elf, Function, Segment};

pub const EXEMPT: &str = "unscanned";

/// Addresses are those of the file.
pub struct Code {
    /// Every segment, relocated. At first, just one is executable.
    pub segments: Vec<Segment>,
    /// By address.
    pub functions: Vec<Function>,
    pub entry: u64,
    pub(super) exempt: Vec<Range<u64>>,
}

impl Code {
    pub fn of(image: &Elf, exempting: bool) -> Result<Self> {
        let (segments, functions) = (image.relocate(0)?, image.functions(0));
        let count = segments.iter().filter(|segment| segment.executable).count();
        ensure!(count == 1, "it has {count} segments of code, and IC1 takes one");
        let exempt = functions.iter().filter(|it| exempting && it.name.contains(EXEMPT));
        let exempt = exempt.map(|it| it.address..it.address + it.size).collect();
        Ok(Self { segments, functions, entry: image.0.entry(), exempt })
    }

    pub fn texts(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.executable)
    }

    /// The code that was linked.
    pub fn text(&self) -> &Segment {
        self.texts().next().expect("there is one")
    }

    /// A page's address that is clear of the image, and so does not continue its code.
    pub fn room(&self) -> u64 {
        let end = self.segments.last().map_or(0, |last| last.address + last.size);
        (end + PAGE_SIZE as u64).next_multiple_of(PAGE_SIZE as u64)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> &[u8] {
        let home = self.segments.iter().rfind(|segment| segment.address <= address);
        home.and_then(|it| it.data.get((address - it.address) as usize..)).unwrap_or_default()
    }

    pub fn is_exempt(&self, address: u64) -> bool {
        self.exempt.iter().any(|function| function.contains(&address))
    }

    /// The last function that starts at or before `address`.
    pub fn function(&self, address: u64) -> Option<&Function> {
        self.functions[..self.functions.partition_point(|it| it.address <= address)].last()
    }

    pub fn place(&self, address: u64) -> String {
        match self.function(address) {
            Some(it) if address - it.address < it.size => {
                format!("{}+{:#x}", it.name, address - it.address)
            }
            Some(it) => format!("{address:#x}, after {}", it.name),
            None => format!("{address:#x}"),
        }
    }
}
