//! The image that `--disk` names: made if it is missing, and held for the length of a run.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::options::Devices;
use crate::tools;

const USUAL_SIZE: u64 = 8 << 30;

/// No other run can have it until this is dropped.
pub struct Disk {
    pub file: File,
    /// Absolute, so that QEMU does not take its start for a protocol.
    pub path: PathBuf,
}

impl Disk {
    pub fn claim(devices: &Devices) -> Result<Option<Self>> {
        let Some(path) = &devices.disk else { return Ok(None) };
        let disk = Self::open(path, devices.disk_size.unwrap_or(USUAL_SIZE));
        disk.map(Some).with_context(|| format!("--disk {}", path.display()))
    }

    fn open(path: &Path, size: u64) -> Result<Self> {
        let path = std::path::absolute(path)?;
        if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            make(&path, size).context("cannot make it")?;
        }
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let file = File::options().read(true).write(true).open(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("it is in use"),
            other => other?,
        }
        let empty = file.metadata()?.len() == 0;
        ensure!(!empty, "it is empty, and xtask formats only a disk that is missing");
        Ok(Self { file, path })
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread is starting may share the descriptor.
        let _ = self.file.unlock();
    }
}

/// The image appears whole or not at all, and never replaces one that another run has just made.
fn make(path: &Path, size: u64) -> Result<()> {
    let mut draft = tempfile::Builder::new();
    let draft = draft.permissions(fs::Permissions::from_mode(0o666));
    let draft = draft.tempfile_in(path.with_file_name(""))?;
    draft.as_file().set_len(size)?;
    tools::e2fs::format(draft.path(), &[])?;
    match draft.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error.into()),
        _ => Ok(()),
    }
}
