//! Where a call's path starts: the task's file-system context, and perhaps a directory's descriptor.

use linux_raw_sys::general::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW};
use tessera_interfaces::files::{At, FileId};
use tessera_runtime::Errno;

use crate::Result;
use crate::descriptors::Fd;
use crate::task::Task;
use crate::user::UserPtr;

pub type Path = UserPtr<u8>;

/// Whether `AT_*` flags follow a final symbolic link.
pub fn follows(flags: u32) -> bool {
    flags & AT_SYMLINK_NOFOLLOW == 0
}

impl Task {
    pub fn at(&self, directory: FileId) -> At {
        At { context: self.context.0, directory }
    }

    /// Runs `body` on a path from `directory`. Of `flags`, only `AT_EMPTY_PATH` counts.
    pub fn locate<R>(
        &self,
        directory: Fd,
        path: Path,
        flags: u32,
        body: impl FnOnce(At, &[u8]) -> Result<R>,
    ) -> Result<R> {
        path.with_path(|path| {
            if path.is_empty() && flags & AT_EMPTY_PATH == 0 {
                return Err(Errno::ENOENT);
            }
            let relative = directory != Fd::WORKING_DIRECTORY && !path.starts_with(b"/");
            let held = relative.then(|| self.descriptors.any_file(directory)).transpose()?;
            body(self.at(held.as_ref().map_or(FileId::NONE, |file| file.id)), path)
        })
    }

    /// Runs `body` on a path from the working directory.
    pub fn locate_path<R>(
        &self,
        path: Path,
        body: impl FnOnce(At, &[u8]) -> Result<R>,
    ) -> Result<R> {
        self.locate(Fd::WORKING_DIRECTORY, path, 0, body)
    }
}
