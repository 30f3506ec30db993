//! Opening files and making pipes.

use alloc::borrow::Cow;
use alloc::format;
use alloc::sync::Arc;
use core::cell::OnceCell;

use linux_raw_sys::general::{FS_APPEND_FL, IN_MODIFY, IN_OPEN, MS_NODEV};
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, ContextId, FileId, OpenFlags, Resolve};
use tessera_runtime::Errno;
use tessera_runtime::account::{self, Charge};

use crate::Fs;
use crate::cache::Handle;
use crate::context::{EXECUTE, READ, User, WRITE};
use crate::file::{Backing, OpenFile, access_of};
use crate::filesystem::Content;
use crate::generated::Snapshot;
use crate::inode::{Attributes, Inode, Kind, Use};
use crate::mount::Place;
use crate::names::new_inode;
use crate::pipe::Pipe;
use crate::walk::Walk;

/// Finds the file or makes it, and says whether it is new.
#[inline(never)]
fn find_or_create(
    mut walk: Walk<'_>,
    mut start: Place,
    path: &[u8],
    flags: OpenFlags,
    mode: u32,
) -> Result<(Place, bool)> {
    let exclusive = flags.contains(OpenFlags::EXCLUSIVE);
    let mut path = Cow::Borrowed(path);
    loop {
        let last = walk.last(start, &path)?;
        if !last.is_plain() || last.trailing_slash {
            return Err(if exclusive && !last.is_plain() { Errno::EEXIST } else { Errno::EISDIR });
        }
        let child = loop {
            if let Some(child) = last.child(walk.fs)? {
                break child;
            }
            let (directory, name) = (&last.directory, last.name);
            let make =
                || new_inode(walk.context, directory, name, Kind::Regular, mode, Content::Empty);
            match walk.fs.add_name(&last, false, make) {
                // Another thread has made it since the lookup.
                Err(Errno::EEXIST) => {}
                made => return Ok((last.directory.beside(made?), true)),
            }
        };
        if exclusive {
            return Err(Errno::EEXIST);
        }
        child.reached(&last.directory.inode, last.name);
        start = last.directory;
        if child.kind != Kind::Symlink || flags.contains(OpenFlags::NO_FOLLOW) {
            start.inode = child;
            walk.cross(&mut start)?;
            return Ok((start, false));
        }
        path = Cow::Owned(walk.follow(&mut start, &child, b"")?);
        if path.is_empty() {
            return Ok((start, false));
        }
    }
}

#[inline(never)]
fn create_unnamed(
    walk: &Walk<'_>,
    directory: &Place,
    flags: OpenFlags,
    mode: u32,
) -> Result<Place> {
    if !directory.mount.volume.system.stores_names() {
        return Err(Errno::EOPNOTSUPP);
    }
    let inode = new_inode(walk.context, directory, b"", Kind::Regular, mode, Content::Empty)?;
    inode.set_home(&directory.inode, format!("#{}", inode.shown_number()).as_bytes().into());
    inode.state.lock().linkable = !flags.contains(OpenFlags::EXCLUSIVE);
    Ok(directory.beside(inode))
}

fn check_open(user: &User, place: &Place, flags: OpenFlags) -> Result<()> {
    let mut wanted = match flags.bits() & 3 {
        0 => READ,
        1 => WRITE,
        _ => READ | WRITE,
    };
    if flags.contains(OpenFlags::TRUNCATE) {
        wanted |= WRITE;
    }
    match place.inode.kind {
        Kind::Symlink => return Err(Errno::ELOOP),
        Kind::Regular if flags.contains(OpenFlags::EXECUTE) => wanted = wanted & WRITE | EXECUTE,
        _ if flags.contains(OpenFlags::EXECUTE) => return Err(Errno::EACCES),
        Kind::Directory if wanted & WRITE != 0 || flags.contains(OpenFlags::CREATE) => {
            return Err(Errno::EISDIR);
        }
        Kind::Character | Kind::Block if place.mount.has(MS_NODEV) => return Err(Errno::EACCES),
        _ => {}
    }
    place.check(user, wanted)?;
    if wanted & WRITE != 0 && flags & (OpenFlags::APPEND | OpenFlags::TRUNCATE) != OpenFlags::APPEND
    {
        place.inode.refuse_if(FS_APPEND_FL)?;
    }
    if flags.contains(OpenFlags::NO_ATIME) && !user.owns(&place.inode) {
        return Err(Errno::EPERM);
    }
    Ok(())
}

impl Fs {
    pub(crate) fn open_at(
        &self,
        at: At,
        path: &[u8],
        mut flags: OpenFlags,
        mode: u32,
        resolve: Resolve,
    ) -> Result<FileId> {
        if flags.contains(OpenFlags::PATH) {
            flags &= OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::NO_FOLLOW;
        } else {
            flags |= OpenFlags::LARGE_FILE;
        }
        let (create, directory) =
            (flags.contains(OpenFlags::CREATE), flags.contains(OpenFlags::DIRECTORY));
        let unnamed = flags.contains(OpenFlags::TMPFILE);
        if create && directory || unnamed && (!directory || access_of(flags) & WRITE == 0) {
            return Err(Errno::EINVAL);
        }
        let context = self.context(at.context)?;
        let (mut walk, scope) = (Walk::new(self, &context), OnceCell::new());
        let start = match resolve.is_empty() {
            true => walk.start(at.directory, path)?,
            false => walk.start_restricted(at.directory, path, resolve, &scope)?,
        };
        let (place, new) = if create {
            find_or_create(walk, start, path, flags, mode)?
        } else {
            let place = walk.resolve(start, path, !flags.contains(OpenFlags::NO_FOLLOW))?;
            if directory && !place.inode.is_directory() {
                return Err(Errno::ENOTDIR);
            }
            if unnamed {
                (create_unnamed(&walk, &place, flags, mode)?, true)
            } else {
                (place, false)
            }
        };
        let keeps_set_id = context.user.keeps_set_id();
        if flags.contains(OpenFlags::PATH) {
            return self.install(OpenFile::new(place, Backing::Path, flags, keeps_set_id));
        }
        if !new {
            check_open(&context.user, &place, flags)?;
        }
        if place.mount.is_on_disk() && access_of(flags) & WRITE != 0 {
            place.inode.node.note_writer(&context.user);
        }
        let backing = self.backing(&place, flags)?;
        let truncates =
            matches!(backing, Backing::Stored) && flags.contains(OpenFlags::TRUNCATE) && !new;
        let mut file = OpenFile::new(place, backing, flags, keeps_set_id);
        if matches!(file.backing, Backing::Stored) {
            file.cached = file.data()?.cached().map(Handle::new);
            let writing = (file.access & WRITE != 0).then_some(Use::Writing);
            if let Some(usage) =
                flags.contains(OpenFlags::EXECUTE).then_some(Use::Running).or(writing)
            {
                file.place.inode.begin_use(usage)?;
                file.usage = Some(usage);
            }
            self.await_turn(&file, truncates)?;
            if truncates {
                file.place.resize_unopened(0, 0, keeps_set_id)?;
            }
        } else if let Some(device) = file.block_device() {
            file.cached = Some(Handle::new(device.file()));
        } else if flags.contains(OpenFlags::DIRECT) {
            return Err(Errno::EINVAL);
        } else if let Backing::Generated(text) = &mut file.backing {
            text.acceptor = file.place.inode.node.opened_by(&context.user);
        }
        self.report_use(&file, IN_OPEN);
        if truncates {
            self.report(&file.place.inode, IN_MODIFY);
        }
        self.install(file)
    }

    /// Waits for the holders of leases on a file that is being opened.
    #[inline]
    fn await_turn(&self, file: &OpenFile, truncates: bool) -> Result<()> {
        let (writing, nonblocking) =
            (truncates || file.access & WRITE != 0, file.flags().contains(OpenFlags::NONBLOCK));
        self.break_leases(&file.place.inode, writing, nonblocking)
    }

    pub(crate) fn backing(&self, place: &Place, flags: OpenFlags) -> Result<Backing> {
        let node = &place.inode.node;
        match place.inode.kind {
            Kind::Regular if node.data().is_some() => Ok(Backing::Stored),
            Kind::Regular => {
                node.admit(self, access_of(flags) & WRITE != 0)?;
                let generated = || Ok(Backing::Generated(Snapshot::default()));
                node.space(self).map_or_else(generated, |space| space.map(Backing::Memory))
            }
            Kind::Directory => Ok(Backing::Directory),
            Kind::Character => self.devices.open(node.device(), flags),
            Kind::Fifo => {
                let named = !Arc::ptr_eq(&place.mount, &self.mounts.nameless.pipes);
                let pipe = node.pipe().ok_or(Errno::ENXIO)?;
                let nonblocking = flags.contains(OpenFlags::NONBLOCK);
                pipe.open(access_of(flags), named, nonblocking).map(Backing::Pipe)
            }
            Kind::Block => self.open_block(node.device(), flags).map(Backing::Block),
            Kind::Socket | Kind::Symlink | Kind::Unknown => Err(Errno::ENXIO),
        }
    }

    pub(crate) fn install(&self, mut file: OpenFile) -> Result<FileId> {
        crate::budget::admit(0).map_err(|_| Errno::ENFILE)?;
        // The rest is about what the shim keeps, and a share of an inode that nothing else may hold.
        file.charge = Charge::new(account::Kind::Files, 2 * size_of::<OpenFile>())?;
        self.files.insert(Arc::new(file)).map(FileId)
    }

    pub(crate) fn open_pipe(&self, context: ContextId, flags: OpenFlags) -> Result<(FileId, u32)> {
        if !(OpenFlags::NONBLOCK | OpenFlags::DIRECT).contains(flags) {
            return Err(Errno::EINVAL);
        }
        let user = &self.context(context)?.user;
        let attributes =
            Attributes { uid: user.uid, gid: user.gid, ..Attributes::new(Kind::Fifo, 0o600) };
        let inode = Inode::detached(attributes, Pipe::default());
        let end = |flags| {
            let place = Place { inode: inode.clone(), mount: self.mounts.nameless.pipes.clone() };
            let backing = self.backing(&place, flags)?;
            self.install(OpenFile::new(place, backing, flags, user.keeps_set_id()))
        };
        let reader = end(flags - OpenFlags::DIRECT)?;
        let writer = end(flags | OpenFlags::WRITE_ONLY)
            .inspect_err(|_| drop(self.files.remove(reader.0)))?;
        Ok((reader, writer.0))
    }
}
