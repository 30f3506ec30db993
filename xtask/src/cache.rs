//! The per-user cache, which any number of runs and work trees may use at once.

use std::cmp::Reverse;
use std::fs::{self, File, FileTimes, Metadata, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// The most bytes that a folder of [bulky entries](bulky_entry) keeps, unless they are in the two
/// that were used last: a root may need both its archive and its image.
const BULK: u64 = 4 << 30;
/// A draft this old is that of a run that was interrupted.
const ABANDONED: Duration = Duration::from_secs(6 * 3600);

/// The cache's folder, which may not exist yet.
pub fn root() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    let root = variable("TESSERA_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("tessera")))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/tessera")))
        .context("there is no home folder: set TESSERA_CACHE")?;
    Ok(std::path::absolute(root)?)
}

/// A folder of the cache, made if it is missing.
pub fn folder(name: &str) -> Result<PathBuf> {
    let path = root()?.join(name);
    fs::create_dir_all(&path).with_context(|| {
        format!("cannot make {}; TESSERA_CACHE chooses another cache", path.display())
    })?;
    Ok(path)
}

/// Takes the lock file at `path`, until the result is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).with_context(|| format!("cannot make {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => file.lock()?,
        other => other?,
    }
    Ok(file)
}

/// The entry `name` of the cache's folder `kind`. If it is missing, `make` creates a file or folder
/// at the path that it is given, and that becomes the entry all at once.
pub fn entry(kind: &str, name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = folder(kind)?;
    let path = folder.join(name);
    if !path.exists() {
        let _lock = lock(&folder.join(format!(".{name}.lock")))?;
        if !path.exists() {
            let scratch = tempfile::tempdir_in(&folder)?;
            let draft = scratch.path().join(name);
            make(&draft)?;
            fs::rename(draft, &path)?;
        }
    }
    Ok(path)
}

/// As [`entry`], opened, for large files that users' edits would otherwise pile up. Making one
/// drops those that have gone unused for longest.
pub fn bulky_entry(kind: &str, name: &str, make: impl Fn(&Path) -> Result<()>) -> Result<File> {
    bounded_entry(kind, name, BULK, make)
}

/// As [`bulky_entry`], in a folder that keeps `limit` bytes.
pub fn bounded_entry(
    kind: &str,
    name: &str,
    limit: u64,
    make: impl Fn(&Path) -> Result<()>,
) -> Result<File> {
    loop {
        let path = entry(kind, name, |path| trim(kind, limit).and_then(|()| make(path)))?;
        // The time of use is kept on its lock, so that its own `version` stays the same.
        let used = File::create(path.with_file_name(format!(".{name}.lock")))?;
        used.set_times(FileTimes::new().set_modified(SystemTime::now()))?;
        match File::open(&path) {
            // Another run has just dropped it.
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {}
            opened => return Ok(opened?),
        }
    }
}

fn trim(kind: &str, limit: u64) -> Result<()> {
    let mut entries = Vec::new();
    // Another run may be removing the same files, so a failure is passed over.
    for entry in fs::read_dir(folder(kind)?)?.flatten() {
        let (path, Ok(about)) = (entry.path(), entry.metadata()) else { continue };
        let lock = path.with_file_name(format!(".{}.lock", entry.file_name().display()));
        if let Ok(lock) = lock.metadata() {
            entries.push((Reverse(lock.modified()?), about.blocks() * 512, path));
        } else if about.is_dir() && about.modified()?.elapsed().is_ok_and(|age| age > ABANDONED) {
            let _ = fs::remove_dir_all(path);
        }
    }
    entries.sort();
    let mut total = 0;
    for (index, (_, size, path)) in entries.into_iter().enumerate() {
        total += size;
        if total > limit && index >= 2 {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// Text that changes whenever a file is written or replaced.
pub fn version(file: &Metadata) -> String {
    let (written, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
    format!("{} {} {} {written:?} {changed:?}", file.dev(), file.ino(), file.len())
}

/// A short name that stands for `parts`.
pub fn key(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    format!("{:x}", hash.finalize())[..24].to_owned()
}
