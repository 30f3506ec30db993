//! Runs the guest's work on a disk whose writes and flushes QEMU logs, and reads the log.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tessera_journal::host::Event;

use super::super::image::{Image, MIB};
use super::super::partitions::Table;
use super::super::succeed;
use super::{VOLUME, with_sqlite};
use crate::test::matrix::Target;

/// What free space holds at first, so that a block which is exposed unwritten shows.
const STALE: u8 = 0xdb;
/// Each job of the guest's reports in its own block of this size.
const REPORT: u64 = 4096;
const JOBS: usize = 5;

// The format of Linux's dm-log-writes: a sector of header, then for each entry a sector and its data.
const SECTOR: usize = 512;
const FLUSH: u64 = 1;

pub struct Recording {
    /// The volume before the work.
    pub image: Vec<u8>,
    pub events: Vec<Event>,
    /// The number of events before each report, its job and its count.
    reports: Vec<(usize, usize, u64)>,
}

impl Recording {
    pub fn make(target: &Target, format: &str, rounds: u32, seed: u64) -> Result<Self> {
        let mut disk =
            Image::holding(Table::Mbr, [vec![STALE; VOLUME as usize], Vec::new()], VOLUME)?;
        disk.format(format, MIB, VOLUME)?;
        let image = fs::read(disk.path())?[MIB as usize..][..VOLUME as usize].to_vec();
        let log = disk.beside("log", "")?;
        let file = |path| json!({"driver": "file", "filename": path, "cache": {"no-flush": true}});
        let logged =
            json!({"driver": "blklogwrites", "file": file(disk.path()), "log": file(&log)});

        let words = ["work_until_cut".into(), rounds.to_string(), seed.to_string()];
        let mut options = with_sqlite(target, &disk, &words)?;
        let setting = format!("drive.data.file=json:{}", json!({"driver": "raw", "file": logged}));
        options.machine.devices.qemu_arg.extend(["-set".into(), setting.into()]);
        succeed(&options)?;

        let mut recording = Self { image, events: Vec::new(), reports: Vec::new() };
        recording.read(&fs::read(log)?).context("QEMU's log of writes is cut short")?;
        let confirmed = recording.confirmed(recording.events.len());
        ensure!(confirmed[..JOBS - 1].iter().all(|&count| count > 0), "reports are missing");
        Ok(recording)
    }

    fn read(&mut self, log: &[u8]) -> Option<()> {
        let word = |bytes: &[u8], index: usize| {
            Some(u64::from_le_bytes(*bytes.get(8 * index..)?.first_chunk()?))
        };
        let mut rest = log.get(SECTOR..)?;
        while let Some((entry, after)) = rest.split_at_checked(SECTOR) {
            let (offset, sectors) = (word(entry, 0)? * SECTOR as u64, word(entry, 1)? as usize);
            let bytes;
            (bytes, rest) = after.split_at_checked(sectors * SECTOR)?;
            if word(entry, 2)? & FLUSH != 0 {
                self.events.push(Event::Flush);
            } else if let Some(place) = offset.checked_sub(MIB + VOLUME) {
                self.reports.push((self.events.len(), (place / REPORT) as usize, word(bytes, 0)?));
            } else {
                let offset = offset.checked_sub(MIB)? as usize;
                self.events.push(Event::Write { offset, bytes: bytes.into() });
            }
        }
        Some(())
    }

    /// What each job had been told was safe, at the last moment when there were so many events.
    pub fn confirmed(&self, events: usize) -> [u64; JOBS] {
        let mut counts = [0; JOBS];
        for &(_, job, count) in self.reports.iter().take_while(|report| report.0 <= events) {
            counts[job] = count;
        }
        counts
    }
}
