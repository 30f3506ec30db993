//! An open file that is to be executed.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use linux_raw_sys::general::{R_OK, S_ISGID, S_ISUID, S_IXGRP};
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, FileId, Files, IoFlags, OpenFlags, Stat, StatFs};
use tessera_runtime::{Errno, LeaseMut};

use super::elf::Source;
use super::{MAX_PATH, working_directory};
use crate::zeros;

/// One read of this much usually covers an ELF file's headers and its interpreter's path.
const HEAD: usize = 1024;
const SHORT_PATH: usize = 128;
const ST_NOSUID: u64 = 2;

/// What running a file gives to a thread.
pub struct Grant {
    /// The user and the group that it sets.
    pub ids: (Option<u32>, Option<u32>),
    /// If not, the caller must not get at its contents through the process either.
    pub readable: bool,
}

pub struct Executable<'a> {
    files: &'a dyn Files,
    /// Names the file itself.
    at: At,
    head: Vec<u8>,
}

impl<'a> Executable<'a> {
    pub fn open(files: &'a dyn Files, at: At, path: &[u8], no_follow: bool) -> Result<Self> {
        if path.len() >= MAX_PATH {
            return Err(Errno::ENAMETOOLONG);
        }
        let mut flags = OpenFlags::EXECUTE;
        flags.set(OpenFlags::NO_FOLLOW, no_follow);
        let at = At { directory: files.open(at, path, flags, 0)?, ..at };
        let mut file = Self { files, at, head: Vec::new() };
        file.head = file.read_from_fs(0, HEAD)?;
        Ok(file)
    }

    pub fn open_interpreter(&self, path: &[u8]) -> Result<Self> {
        Self::open(self.files, working_directory(self.at), path, false)
    }

    pub fn id(&self) -> FileId {
        self.at.directory
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    fn read_from_fs(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        if i64::try_from(offset).is_err() {
            return Err(Errno::EINVAL);
        }
        let mut bytes = zeros(len)?;
        let read =
            self.files.read(self.id(), LeaseMut::new(&mut bytes), offset, IoFlags::empty())?;
        bytes.truncate(read);
        Ok(bytes)
    }

    pub fn grant(&self, no_new_privileges: bool) -> Result<Grant> {
        let mut stat = Stat::default();
        self.files.stat(self.at, b"", true, &mut stat)?;
        let has = |bits| stat.mode & bits == bits;
        let ids = (has(S_ISUID).then_some(stat.uid), has(S_ISGID | S_IXGRP).then_some(stat.gid));
        let mut mount = StatFs::default();
        if ids != (None, None) {
            self.files.stat_fs(self.at, b"", &mut mount)?;
        }
        let refused = no_new_privileges || mount.flags & ST_NOSUID != 0;
        let readable = has(0o444) || self.files.access(self.at, b"", R_OK, true, true).is_ok();
        Ok(Grant { ids: if refused { (None, None) } else { ids }, readable })
    }

    /// Its absolute path, or nothing if it has none.
    pub fn path(&self) -> Vec<u8> {
        let read = |room| -> Result<Vec<u8>> {
            let mut path = zeros(room)?;
            let len = self.files.path_of(self.at, LeaseMut::new(&mut path))?;
            path.truncate(len);
            Ok(path)
        };
        read(SHORT_PATH).or_else(|_| read(MAX_PATH)).unwrap_or_default()
    }
}

impl Source for Executable<'_> {
    fn read(&self, offset: u64, len: usize) -> Result<Cow<'_, [u8]>> {
        match self.head.get(offset as usize..).and_then(|rest| rest.get(..len)) {
            Some(bytes) => Ok(bytes.into()),
            None => self.read_from_fs(offset, len).map(Cow::Owned),
        }
    }
}

impl Drop for Executable<'_> {
    fn drop(&mut self) {
        let _ = self.files.close(self.id());
    }
}
