//! The files of procfs that describe an address space.

use tessera_interfaces::Result;
use tessera_interfaces::memory::{Footprint, Mapping, SpaceUsage};
use tessera_runtime::abi::layout::{PAGE_SIZE, USER_END};
use tessera_runtime::{Access, Errno, SpaceId};

use super::KIB_PER_PAGE;
use super::process::{context_of, status_of, summary_of};
use crate::Fs;
use crate::generated::Text;
use crate::synthetic::Ids;

/// The column at which `maps` shows a file's name.
const NAME_COLUMN: usize = 73;
const RIGHTS: [(Access, char, &str); 3] =
    [(Access::READ, 'r', "rd"), (Access::WRITE, 'w', "wr"), (Access::EXECUTE, 'x', "ex")];

/// A space may go at any time, and then has no mappings.
fn each_mapping(
    fs: &Fs,
    space: SpaceId,
    mut each: impl FnMut(&Mapping) -> Result<()>,
) -> Result<()> {
    let (mut from, mut batch) = (0, [Mapping::default(); 16]);
    while let Ok(count @ 1..) = fs.memory.mappings(space, from, &mut batch) {
        batch.iter().take(count).try_for_each(&mut each)?;
        from = batch.get(count - 1).ok_or(Errno::EIO)?.end;
    }
    Ok(())
}

pub fn usage_of(fs: &Fs, space: SpaceId) -> Option<SpaceUsage> {
    let mut usage = SpaceUsage::default();
    fs.memory.usage(space, &mut usage).ok().map(|()| usage)
}

fn footprint(fs: &Fs, space: SpaceId, start: u64, end: u64) -> Footprint {
    let mut found = Footprint::default();
    fs.memory.footprint(space, start, end, &mut found).map(|()| found).unwrap_or_default()
}

/// In pages.
#[derive(Default)]
pub struct Composition {
    /// Resident, and a file's or shared memory's.
    pub backed: u64,
    /// Mapped, executable and not writable.
    pub code: u64,
}

pub fn composition_of(fs: &Fs, space: SpaceId) -> Result<Composition> {
    let mut total = Composition::default();
    each_mapping(fs, space, |&Mapping { start, end, object, access, .. }| {
        if object != 0 {
            let pages = footprint(fs, space, start, end);
            total.backed += pages.resident - pages.anonymous;
        }
        if Access::from_bits_truncate(access) - Access::READ == Access::EXECUTE {
            total.code += (end - start) / PAGE_SIZE as u64;
        }
        Ok(())
    })?;
    Ok(total)
}

/// Writes each mapping's line, and has `details` add to it.
fn list(
    fs: &Fs,
    ids: Ids,
    text: &mut Text,
    details: impl Fn(SpaceId, &Mapping, &mut Text) -> Result<()>,
) -> Result<()> {
    let status = status_of(fs, ids)?;
    let (space, stack) = (status.summary.space, status.landmarks.stack);
    let (Some(usage), Ok(context)) = (usage_of(fs, space), context_of(fs, ids)) else {
        return Ok(());
    };
    each_mapping(fs, space, |mapping @ &Mapping { start, end, offset, object, .. }| {
        let line = text.0.len();
        write!(text, "{start:08x}-{end:08x} ")?;
        for (right, letter, _) in RIGHTS {
            write!(text, "{}", if mapping.access & right.bits() != 0 { letter } else { '-' })?;
        }
        write!(text, "{} {offset:08x} ", if mapping.shared != 0 { 's' } else { 'p' })?;
        let path;
        let name: &[u8] = if let Some(place) = fs.attachments.place(mapping.key) {
            let device = place.mount.volume.device;
            write!(
                text,
                "{:02x}:{:02x} {} ",
                device.major,
                device.minor,
                place.inode.shown_number()
            )?;
            path = fs.display(&context.root, &place).unwrap_or_default();
            &path
        } else if let Some((inode, label)) = mapping.label.describe() {
            write!(text, "00:00 {inode} ")?;
            path = label.into_bytes();
            &path
        } else {
            write!(text, "00:00 {object} ")?;
            match () {
                () if object != 0 => b"/dev/zero (deleted)",
                () if start < usage.heap[1] && usage.heap[0] < end => b"[heap]",
                () if (start..end).contains(&stack) => b"[stack]",
                () => b"",
            }
        };
        if !name.is_empty() {
            let padding = (line + NAME_COLUMN).saturating_sub(text.0.len());
            write!(text, "{:padding$}", "")?;
            text.escaped(name, b"\n")?;
        }
        writeln!(text)?;
        details(space, mapping, text)
    })
}

pub fn maps(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    list(fs, ids, text, |_, _, _| Ok(()))
}

fn sizes(text: &mut Text, rows: &[(&str, u64)]) -> Result<()> {
    rows.iter().try_for_each(|(name, kib)| writeln!(text, "{name:<16}{kib:>8} kB"))
}

/// No page has a copy on a disk, so all are dirty.
fn residents(text: &mut Text, pages: Footprint) -> Result<()> {
    let [resident, shared, anonymous] =
        [pages.resident, pages.shared, pages.anonymous].map(|count| count * KIB_PER_PAGE);
    let rows = [
        ("Rss:", resident),
        ("Pss:", pages.proportional / 1024),
        ("Shared_Clean:", 0),
        ("Shared_Dirty:", shared),
        ("Private_Clean:", 0),
        ("Private_Dirty:", resident - shared),
        ("Anonymous:", anonymous),
        ("AnonHugePages:", 0),
        ("Swap:", 0),
        ("SwapPss:", 0),
    ];
    sizes(text, &rows)
}

pub fn smaps(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    list(fs, ids, text, |space, &Mapping { start, end, access, shared, traits, .. }, text| {
        let (pages, has) = (footprint(fs, space, start, end), |flag| traits & flag != 0);
        sizes(text, &[("Size:", (end - start) / 1024)])?;
        sizes(text, &[("KernelPageSize:", KIB_PER_PAGE), ("MMUPageSize:", KIB_PER_PAGE)])?;
        residents(text, pages)?;
        sizes(
            text,
            &[("Locked:", if has(Mapping::LOCKED) { pages.proportional / 1024 } else { 0 })],
        )?;
        let rights = RIGHTS.map(|(right, _, name)| (access & right.bits() != 0, name));
        let others = [
            (shared != 0 && !has(Mapping::READ_ONLY), "sh"),
            (true, "mr"),
            (!has(Mapping::READ_ONLY), "mw"),
            (!has(Mapping::NO_EXECUTE), "me"),
            (shared != 0, "ms"),
            (has(Mapping::GROWS_DOWN), "gd"),
            (has(Mapping::LOCKED), "lo"),
            (has(Mapping::SEQUENTIAL), "sr"),
            (has(Mapping::RANDOM), "rr"),
            (has(Mapping::DONT_FORK), "dc"),
            (has(Mapping::LOCK_ON_FAULT), "lf"),
            (has(Mapping::NO_RESERVE), "nr"),
            (has(Mapping::WIPE_ON_FORK), "wf"),
            (has(Mapping::DONT_DUMP), "dd"),
            (has(Mapping::SEALED), "sl"),
        ];
        write!(text, "VmFlags: ")?;
        let mut present = rights.into_iter().chain(others).filter(|&(on, _)| on);
        present.try_for_each(|(_, name)| write!(text, "{name} "))?;
        writeln!(text)
    })
}

pub fn smaps_rollup(fs: &Fs, ids: Ids, text: &mut Text) -> Result<()> {
    let (space, mut span) = (summary_of(fs, ids)?.space, None);
    each_mapping(fs, space, |mapping| {
        span.get_or_insert((mapping.start, 0)).1 = mapping.end;
        Ok(())
    })?;
    let (start, end) = span.ok_or(Errno::ESRCH)?;
    let line = alloc::format!("{start:08x}-{end:08x} ---p 00000000 00:00 0");
    writeln!(text, "{line:NAME_COLUMN$}[rollup]")?;
    residents(text, footprint(fs, space, 0, USER_END))
}
