//! Where a program, its dynamic linker and its stack go in a new space.

use alloc::vec::Vec;

use linux_raw_sys::general::PROT_GROWSDOWN;
use tessera_interfaces::Result;
use tessera_interfaces::files::FileId;
use tessera_interfaces::memory::{MMAP_TOP, STACK_TOP, Segment};
use tessera_interfaces::process_info::Landmarks;
use tessera_runtime::{Access, Errno};

use super::PAGE;
use super::bases::Bases;
use super::elf::{Elf, Load};

/// Room below the first stack's contents before it has to grow.
const FREE_STACK: u64 = 128 << 10;

#[derive(Default)]
pub struct Layout {
    pub segments: Vec<Segment>,
    pub brk: u64,
    /// Where the thread starts: in the linker, if there is one.
    pub entry: u64,
    pub program_entry: u64,
    /// The address of the program's headers.
    pub headers: u64,
    pub linker_base: u64,
    /// Of the program's code and data.
    pub landmarks: Landmarks,
}

/// The pages that the file's addresses span.
fn extent(elf: &Elf) -> Result<(u64, u64)> {
    let (mut start, mut end) = (u64::MAX, 0);
    for load in &elf.loads {
        let sound = load.file_len <= load.len
            && load.address.saturating_add(load.len) <= MMAP_TOP
            && (load.file_len == 0
                || load.address % PAGE == load.offset % PAGE
                    && load.offset.saturating_add(load.len) <= i64::MAX as u64);
        if !sound {
            return Err(Errno::EINVAL);
        }
        (start, end) = (start.min(load.address), end.max(load.address + load.len));
    }
    if start < end {
        Ok((start & !(PAGE - 1), end.next_multiple_of(PAGE)))
    } else {
        Err(Errno::EINVAL)
    }
}

impl Layout {
    pub fn new(
        program: (&Elf, FileId),
        linker: Option<(&Elf, FileId)>,
        bases: Bases,
    ) -> Result<Self> {
        let mut layout = Self::default();
        let elf = program.0;
        let (bias, end) = layout.place(program, linker.map(|_| bases.program), bases.map_top)?;
        // A linker that is run as a program lies among the mappings, where a heap could not grow.
        layout.brk = if elf.position_independent && linker.is_none() { bases.program } else { end };
        layout.brk += bases.heap_gap;
        layout.program_entry = elf.entry.wrapping_add(bias);
        layout.entry = layout.program_entry;
        let headers = elf.loads.iter().find_map(|load| {
            let within = elf.header_offset.checked_sub(load.offset)?;
            (within < load.file_len).then(|| load.address + within)
        });
        layout.headers = headers.unwrap_or(0).wrapping_add(bias);
        let span = |load: &Load| {
            [load.address, load.address + load.file_len].map(|at| at.wrapping_add(bias))
        };
        let code = elf.loads.iter().filter(|load| load.access.contains(Access::EXECUTE)).map(span);
        layout.landmarks.code =
            code.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).unwrap_or_default();
        layout.landmarks.data = elf.loads.iter().map(span).max().unwrap_or_default();
        if let Some(linker) = linker {
            layout.linker_base = layout.place(linker, None, bases.map_top)?.0;
            layout.entry = linker.0.entry.wrapping_add(layout.linker_base);
        }
        if layout.entry < STACK_TOP { Ok(layout) } else { Err(Errno::EINVAL) }
    }

    /// Adds a file's segments: if it can move, at `base` or else right below `top`. Returns what
    /// was added to its addresses, and where it ends.
    fn place(
        &mut self,
        (elf, file): (&Elf, FileId),
        base: Option<u64>,
        top: u64,
    ) -> Result<(u64, u64)> {
        let (start, end) = extent(elf)?;
        let size = end - start;
        let base = if elf.position_independent {
            base.or(top.checked_sub(size)).ok_or(Errno::ENOMEM)? & !(elf.alignment - 1)
        } else {
            start
        };
        if base + size > MMAP_TOP {
            return Err(Errno::ENOMEM);
        }
        let bias = base.wrapping_sub(start);
        for load in elf.loads.iter().filter(|load| load.len != 0) {
            self.add(Load { address: load.address.wrapping_add(bias), ..*load }, file);
        }
        Ok((bias, base + size))
    }

    fn add(&mut self, load: Load, file: FileId) {
        let lead = load.address % PAGE;
        let (mut address, end) =
            (load.address - lead, (load.address + load.len).next_multiple_of(PAGE));
        // Two segments may meet inside a page. The later one gets it, unless that is all zeros.
        if let Some(last) = self.segments.last_mut()
            && last.address + last.len == address + PAGE
        {
            if load.file_len == 0 {
                address += PAGE;
            } else if last.len == PAGE {
                self.segments.pop();
            } else {
                last.len -= PAGE;
                last.file_len = last.file_len.min(last.len);
            }
        }
        let len = end - address;
        let zeros = Segment { address, len, access: load.access.bits(), ..Segment::default() };
        if load.file_len != 0 {
            // With nothing to clear, the last page can stay the file's own.
            let file_len = if load.file_len == load.len { len } else { lead + load.file_len };
            self.segments.push(Segment { offset: load.offset - lead, file_len, file, ..zeros });
        } else if len != 0 {
            self.segments.push(zeros);
        }
    }

    pub fn add_stack(&mut self, top: u64, limit: u64, used: u64, executable: bool) {
        let len = (limit & !(PAGE - 1)).clamp(used, used + FREE_STACK).next_multiple_of(PAGE);
        let mut access = Access::READ | Access::WRITE;
        access.set(Access::EXECUTE, executable);
        let (address, access) = (top - len, access.bits() | PROT_GROWSDOWN);
        self.segments.push(Segment { address, len, access, ..Segment::default() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn elf(position_independent: bool, loads: &[[u64; 4]]) -> Elf {
        let load = |&[address, len, offset, file_len]: &[u64; 4]| Load {
            address,
            len,
            offset,
            file_len,
            access: Access::READ,
        };
        let loads = loads.iter().map(load).collect();
        Elf { position_independent, loads, alignment: 0x10000, header_offset: 64, ..Elf::default() }
    }

    fn shape(layout: &Layout) -> Vec<[u64; 4]> {
        layout.segments.iter().map(|s| [s.address, s.len, s.offset, s.file_len]).collect()
    }

    #[test]
    fn data_is_cleared_past_its_file_part_and_the_break_follows_it() {
        let program =
            elf(false, &[[0x400000, 0x1234, 0, 0x1234], [0x411f00, 0x3000, 0x1f00, 0x200]]);
        let layout = Layout::new((&program, FileId(1)), None, Bases::FIXED).unwrap();
        assert_eq!(
            shape(&layout),
            [[0x400000, 0x2000, 0, 0x2000], [0x411000, 0x4000, 0x1000, 0x1100]]
        );
        assert_eq!((layout.brk, layout.headers), (0x415000, 0x400040));
    }

    #[test]
    fn segments_that_share_a_page_do_not_overlap() {
        let program = elf(false, &[[0x10000, 0x1800, 0, 0x1800], [0x11800, 0x10, 0x1800, 0x10]]);
        let layout = Layout::new((&program, FileId(1)), None, Bases::FIXED).unwrap();
        assert_eq!(
            shape(&layout),
            [[0x10000, 0x1000, 0, 0x1000], [0x11000, 0x1000, 0x1000, 0x1000]]
        );
    }

    #[test]
    fn a_static_pie_goes_among_the_mappings_with_its_break_elsewhere() {
        let layout =
            Layout::new((&elf(true, &[[0, 0x1800, 0, 0x1800]]), FileId(1)), None, Bases::FIXED)
                .unwrap();
        assert_eq!(
            (layout.segments[0].address, layout.brk),
            (MMAP_TOP - 0x10000, Bases::FIXED.program)
        );
    }
}
