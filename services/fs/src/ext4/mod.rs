//! ext2, ext3 and ext4 volumes in the VFS. `tessera-ext4` knows the format, and the page cache
//! moves the files' data.
//!
//! Locks nest in this order: the volume's on names, a file's contents, saving times, the pen that
//! commits, the metadata, and then any one of the rest. An inode may be freed when it is dropped, so
//! the last reference to one never goes under the pen or the metadata.

mod blocks;
mod commit;
mod device;
mod inodes;
mod mount;
mod mounted;
mod names;
mod node;
mod options;
mod tree;

use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use linux_raw_sys::general::{
    EXT4_SUPER_MAGIC, FS_EXTENT_FL, FS_HUGE_FILE_FL, FS_INDEX_FL, MS_RDONLY,
};
use tessera_ext4::SETTABLE_FLAGS;
use tessera_interfaces::Result;
use tessera_interfaces::files::StatFs;
use tessera_runtime::Errno;

use self::mount::Tenancy;
pub use self::mount::{KINDS, mount};
use self::mounted::Mounted;
use crate::Fs;
use crate::filesystem::{Content, FileSystem, Rename, Slot};
use crate::generated::Text;
use crate::inode::{Attributes, Inode};

struct Ext4 {
    root: Arc<Inode>,
    mounted: Arc<Mounted>,
    /// The disk is marked as in use.
    writing: AtomicBool,
    tenancy: Tenancy,
}

impl Ext4 {
    fn set_writing(&self, wanted: bool) -> Result<()> {
        match (self.writing.load(Relaxed), wanted) {
            (_, true) if self.tenancy.device().is_read_only() => return Err(Errno::EACCES),
            (_, true) => self.mounted.start_writing()?,
            (true, false) => match self.mounted.stop_writing() {
                // It is read-only all the same, and the log says why.
                Err(_) if self.has_failed() => {}
                stopped => stopped?,
            },
            (false, false) => {}
        }
        self.writing.store(wanted, Relaxed);
        Ok(())
    }
}

impl Drop for Ext4 {
    fn drop(&mut self) {
        if let Err(errno) = self.set_writing(false) {
            tessera_runtime::log!("ext4: {}: it was not left clean: {errno:?}", self.mounted.name);
        }
        // Inodes that wait for this hold the volume.
        self.mounted.save_times();
        self.mounted.dismiss();
    }
}

impl FileSystem for Ext4 {
    fn root(&self) -> &Arc<Inode> {
        &self.root
    }

    fn describe(&self, _: &Fs, stat: &mut StatFs) -> Result<()> {
        let (limits, figures) =
            (&self.mounted.limits, self.mounted.metadata.lock().volume.statistics());
        let uuid = u128::from_le_bytes(limits.uuid);
        *stat = StatFs {
            magic: EXT4_SUPER_MAGIC.into(),
            block_size: limits.block_size as u64,
            fragment_size: limits.block_size as u64,
            blocks: figures.blocks,
            free_blocks: figures.free_blocks,
            available_blocks: figures.available_blocks,
            files: figures.inodes,
            free_files: figures.free_inodes,
            id: (uuid ^ uuid >> 64) as u64,
            ..*stat
        };
        Ok(())
    }

    fn stores_names(&self) -> bool {
        true
    }

    fn create(&self, at: Slot<'_>, new: Attributes, content: Content<'_>) -> Result<Arc<Inode>> {
        self.mounted.create(at, new, content)
    }

    fn link(&self, at: Slot<'_>, child: &Arc<Inode>) -> Result<()> {
        self.mounted.link(at, child)
    }

    fn unlink(&self, at: Slot<'_>, child: &Arc<Inode>) -> Result<()> {
        self.mounted.unlink(at, child)
    }

    fn rename(&self, rename: Rename<'_>) -> Result<()> {
        self.mounted.rename(rename)
    }

    fn change_flags(&self, old: u32, wanted: u32) -> Result<u32> {
        // These say how a file is laid out, and callers often leave them out.
        let layout = FS_EXTENT_FL | FS_INDEX_FL | FS_HUGE_FILE_FL;
        match (old ^ wanted) & !(SETTABLE_FLAGS | old & layout) {
            0 => Ok(wanted | old & layout),
            _ => Err(Errno::EOPNOTSUPP),
        }
    }

    fn reconfigure(&self, flags: u32, options: &[u8]) -> Result<()> {
        let options = self.mounted.options.lock().with(flags, options)?;
        self.set_writing(flags & MS_RDONLY == 0)?;
        *self.mounted.options.lock() = options;
        // The interval may now be shorter.
        self.mounted.set_alarm();
        Ok(())
    }

    fn show_options(&self, text: &mut Text) -> Result<()> {
        self.mounted.options.lock().show(text)
    }

    fn sync(&self) -> Result<()> {
        self.mounted.sync()
    }

    fn drop_names(&self) {
        self.mounted.drop_names();
    }

    fn has_failed(&self) -> bool {
        self.mounted.commits.have_failed()
    }
}
