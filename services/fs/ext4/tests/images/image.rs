//! Image files, and e2fsprogs.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use tempfile::TempDir;
use tessera_ext4::{Disk, Errno, Replay, Result, Standalone, Volume};
use tessera_journal::Write;
use tessera_journal::host::FileDisk;

use crate::NOW;

/// What `mkfs.ext4` has made by default since e2fsprogs 1.47.0, whatever this host's settings.
pub const EXT4: &str = "-t ext4 -b 4096 -O metadata_csum,metadata_csum_seed,orphan_file,64bit";
pub const EXT4_1K: &str = "-t ext4 -b 1024 -O metadata_csum,^metadata_csum_seed,^orphan_file";
pub const EXT3: &str = "-t ext3 -b 4096";
pub const EXT2_1K: &str = "-t ext2 -b 1024";

/// A file that the host need not keep through a power cut.
struct Scratch(FileDisk);

impl Disk for Scratch {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Errno> {
        self.0.read(offset, into)
    }

    fn write(&self, batch: &[Write<'_>]) -> Result<(), Errno> {
        self.0.write(batch)
    }

    fn flush(&self) -> Result<(), Errno> {
        Ok(())
    }
}

pub struct Image {
    pub folder: TempDir,
    path: PathBuf,
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

impl Image {
    pub fn new(options: &str, mebibytes: u64) -> Self {
        Self::populated(options, mebibytes, |_| {})
    }

    /// With the files that `fill` puts in a folder, as mke2fs stores them.
    pub fn populated(options: &str, mebibytes: u64, fill: impl FnOnce(&Path)) -> Self {
        let folder = TempDir::new().unwrap();
        let image = Self { path: folder.path().join("image"), folder };
        let tree = image.folder.path().join("tree");
        fs::create_dir(&tree).unwrap();
        fill(&tree);
        fs::File::create(&image.path).unwrap().set_len(mebibytes << 20).unwrap();
        let lazily = "-E lazy_itable_init=1,lazy_journal_init=1,nodiscard";
        image.tool("mke2fs", &format!("-q -F -d tree {lazily} {options}"));
        image
    }

    fn run<'a>(&self, program: &str, arguments: impl IntoIterator<Item = &'a str>) -> Output {
        let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command.env("PATH", path).env("LC_ALL", "C").current_dir(&self.folder).args(arguments);
        command.env("DEBUGFS_PAGER", "__none__").arg("image");
        command.output().unwrap_or_else(|error| panic!("cannot run e2fsprogs' {program}: {error}"))
    }

    pub fn tool(&self, program: &str, arguments: &str) -> String {
        let output = self.run(program, arguments.split_whitespace());
        assert!(output.status.success(), "{program} {arguments}: {}", text(&output));
        text(&output)
    }

    /// What debugfs prints for one request.
    pub fn debugfs(&self, request: &str) -> String {
        String::from_utf8_lossy(&self.run("debugfs", ["-R", request]).stdout).into_owned()
    }

    /// Changes the image with debugfs, one request to a line.
    pub fn edit(&self, requests: &str) {
        fs::write(self.folder.path().join("requests"), requests).unwrap();
        self.tool("debugfs", "-w -f requests");
    }

    /// Has e2fsck put right what it finds.
    pub fn repair(&self, options: &str) {
        let output = self.run("e2fsck", [options]);
        assert!(matches!(output.status.code(), Some(0 | 1)), "{}", text(&output));
    }

    /// Asserts that e2fsck has no complaint at all.
    #[track_caller]
    pub fn check(&self) {
        let output = self.run("e2fsck", ["-fn"]);
        let said = text(&output);
        let advice =
            |line: &&str| line.contains("could be narrower") || line.contains("be shorter");
        let complains = said.lines().any(|line| line.contains("? no") && !advice(&line));
        assert!(output.status.success() && !complains, "{said}");
    }

    /// A line of the superblock, as dumpe2fs shows it.
    pub fn field(&self, name: &str) -> String {
        let header = self.tool("dumpe2fs", "-h");
        let value = header.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim().to_owned()
    }

    /// The features, even of an image that e2fsprogs cannot use.
    pub fn forced_features(&self) -> String {
        let header = text(&self.run("dumpe2fs", ["-h", "-f"]));
        let line = header.lines().find_map(|line| line.strip_prefix("Filesystem features:"));
        line.unwrap_or_else(|| panic!("{header}")).trim().to_owned()
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap()
    }

    pub fn overwrite(&self, offset: u64, bytes: &[u8]) {
        let file = fs::File::options().write(true).open(&self.path).unwrap();
        file.write_all_at(bytes, offset).unwrap();
    }

    /// Where a block of a file is, in bytes.
    pub fn place(&self, file: &str, block: u32) -> u64 {
        let number: u64 = self.debugfs(&format!("bmap {file} {block}")).trim().parse().unwrap();
        number * self.field("Block size").parse::<u64>().unwrap()
    }

    pub fn copy(&self) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("image");
        fs::copy(&self.path, &path).unwrap();
        Self { folder, path }
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(Scratch(FileDisk::open(&self.path, true).unwrap()))
    }

    /// With a cache so small that blocks are evicted and read again.
    pub fn open(&self, replay: Replay) -> Result<Volume> {
        Volume::open(self.disk(), 256 << 10, replay)
    }

    pub fn mount(&self) -> Standalone {
        Standalone::mount(self.disk(), NOW).unwrap()
    }

    /// Unmounts and checks.
    #[track_caller]
    pub fn finish(&self, volume: Standalone) {
        assert!(!volume.needs_check());
        volume.unmount(NOW).unwrap();
        self.check();
    }
}
