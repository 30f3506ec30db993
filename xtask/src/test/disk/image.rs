//! Disk images for a case to use, and e2fsprogs' view of them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::partitions::Table;
use crate::host;
use crate::test::report::tail;
use crate::tools::e2fs;

pub const MIB: u64 = 1 << 20;

/// Options for `mke2fs`.
pub type Format = &'static str;
pub const EXT4: Format = "-t ext4 -b 4096";
pub const EXT4_1K: Format = "-t ext4 -b 1024";
pub const EXT3: Format = "-t ext3 -b 4096";
pub const EXT2_1K: Format = "-t ext2 -b 1024";

pub struct Image {
    folder: TempDir,
    path: PathBuf,
    /// Where each file system starts.
    offsets: Vec<u64>,
}

impl Image {
    fn blank(size: u64) -> Result<(Self, File)> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("disk.img");
        let file = File::create(&path)?;
        file.set_len(size)?;
        Ok((Self { folder, path, offsets: Vec::new() }, file))
    }

    pub fn whole(format: Format, size: u64) -> Result<Self> {
        let (mut image, _) = Self::blank(size)?;
        image.format(format, 0, size).map(|()| image)
    }

    /// With a partition of `size` bytes for each format.
    pub fn partitioned(table: Table, formats: &[&str], size: u64) -> Result<Self> {
        let mut image = Self::holding(table, formats.iter().map(|_| Vec::new()), size)?;
        let starts = std::mem::take(&mut image.offsets);
        formats.iter().zip(starts).try_for_each(|(format, at)| image.format(format, at, size))?;
        Ok(image)
    }

    /// With a partition of `size` bytes that begins with each of `volumes`.
    pub fn holding(
        table: Table,
        volumes: impl IntoIterator<Item = Vec<u8>, IntoIter: ExactSizeIterator>,
        size: u64,
    ) -> Result<Self> {
        let volumes = volumes.into_iter();
        let starts: Vec<_> = (0..volumes.len() as u64).map(|index| MIB + index * size).collect();
        // An SD card's size is a power of two, and a GPT has a copy at the very end.
        let total = (2 * MIB + size * starts.len() as u64).next_power_of_two();
        let (image, file) = Self::blank(total)?;
        table.write(&file, total, &starts, size)?;
        volumes.zip(&starts).try_for_each(|(bytes, &at)| file.write_all_at(&bytes, at))?;
        Ok(Self { offsets: starts, ..image })
    }

    pub fn format(&mut self, format: &str, offset: u64, size: u64) -> Result<()> {
        let mut mke2fs = e2fs::command("mke2fs")?;
        mke2fs.args(["-qF", "-E", &format!("offset={offset},nodiscard,lazy_journal_init=1")]);
        host::output(
            mke2fs.args(format.split(' ')).arg(&self.path).arg(format!("{}k", size >> 10)),
        )?;
        self.offsets.push(offset);
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes a file that lasts as long as the image.
    pub fn beside(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.folder.path().join(name);
        fs::write(&path, contents)?;
        Ok(path)
    }

    /// How e2fsprogs names a file system. They count from 0.
    fn volume(&self, index: usize) -> String {
        format!("{}?offset={}", self.path.display(), self.offsets[index])
    }

    /// Has `debugfs` carry out one command for each line, and returns what the last one printed.
    pub fn debug(&self, index: usize, commands: &str) -> Result<String> {
        let mut debugfs = e2fs::command("debugfs")?;
        debugfs.args(["-w", "-f"]).arg(self.beside("commands", commands)?).arg(self.volume(index));
        let output = host::output(&mut debugfs)?;
        let last = output.rsplit("debugfs: ").next().and_then(|last| last.split_once('\n'));
        Ok(last.unwrap_or_default().1.trim().to_owned())
    }

    pub fn add_file(&self, index: usize, path: &str, contents: &str) -> Result<()> {
        let source = self.beside("contents", contents)?;
        self.debug(index, &format!("write {} {path}", source.display())).map(drop)
    }

    /// Where a block of a file is in its file system, whose blocks must be of 4 KiB.
    pub fn locate(&self, index: usize, path: &str, block: u32) -> Result<u64> {
        let answer = self.debug(index, &format!("bmap {path} {block}"))?;
        Ok(answer.parse::<u64>().with_context(|| format!("bmap gave `{answer}`"))? * 4096)
    }

    pub fn overwrite(&self, index: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        let file = File::options().write(true).open(&self.path)?;
        Ok(file.write_all_at(bytes, self.offsets[index] + offset)?)
    }

    /// Leaves no file system in the first partition, so that the next is volume 0.
    pub fn wipe_first(&mut self) -> Result<()> {
        self.overwrite(0, 1024, &[0; 1024])?;
        self.offsets.remove(0);
        Ok(())
    }

    pub fn hash(&self) -> Result<Vec<u8>> {
        let mut hasher = Sha256::new();
        let mut reader = io::BufReader::with_capacity(MIB as usize, File::open(&self.path)?);
        while let bytes @ [_, ..] = io::BufRead::fill_buf(&mut reader)? {
            hasher.update(bytes);
            let len = bytes.len();
            io::BufRead::consume(&mut reader, len);
        }
        Ok(hasher.finalize().to_vec())
    }

    /// Replays each journal, and repairs nothing.
    pub fn replay(&self) -> Result<()> {
        (0..self.offsets.len()).try_for_each(|index| {
            let mut e2fsck = e2fs::command("e2fsck")?;
            host::output(e2fsck.args(["-p", "-E", "journal_only", &self.volume(index)])).map(drop)
        })
    }

    /// Every file system must have been left clean, and give `e2fsck -fn` nothing to ask about.
    pub fn check(&self) -> Result<()> {
        (0..self.offsets.len()).try_for_each(|index| self.check_volume(index))
    }

    pub fn check_volume(&self, index: usize) -> Result<()> {
        let done = e2fs::command("e2fsck")?.args(["-fn", &self.volume(index)]).output()?;
        let (said, number) = ([done.stdout, done.stderr].concat(), index + 1);
        // It also offers to tidy what is sound, such as an extent tree that has shrunk.
        let asks = |line: &str| line.ends_with("? no") && !line.contains("Optimize?");
        let asked = String::from_utf8_lossy(&said).lines().any(asks);
        ensure!(done.status.success() && !asked, "e2fsck, volume {number}:\n{}", tail(&said));
        let header = host::output(e2fs::command("dumpe2fs")?.args(["-h", &self.volume(index)]))?;
        let clean = |line: &str| line.split_whitespace().eq(["Filesystem", "state:", "clean"]);
        ensure!(
            header.lines().any(clean) && !header.contains("needs_recovery"),
            "volume {number} was not left clean"
        );
        Ok(())
    }
}
