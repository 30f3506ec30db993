//! From paths to places, and back.

use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::OnceCell;

use linux_raw_sys::general::MS_NOSYMFOLLOW;
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, FileId, Resolve};
use tessera_runtime::Errno;

use crate::Fs;
use crate::context::{Context, EXECUTE, User};
use crate::copy::joined;
use crate::filesystem::{Link, Slot};
use crate::inode::{Inode, Kind, NAME_MAX, PATH_MAX};
use crate::mount::{Mount, Place};

/// As Linux's `MAXSYMLINKS`: in one walk, however they nest.
const MAX_LINKS: u32 = 40;
/// The rules that keep a walk under its start.
const SCOPED: Resolve = Resolve::BENEATH.union(Resolve::IN_ROOT);

pub struct Walk<'a> {
    pub fs: &'a Fs,
    pub context: &'a Context,
    pub user: &'a User,
    /// Where absolute paths start and `..` stops.
    root: &'a Place,
    rules: Resolve,
    links: u32,
}

/// The last component of a path, and the directory that it is in.
pub struct Last<'p> {
    pub directory: Place,
    /// Empty if the path is only slashes.
    pub name: &'p [u8],
    pub trailing_slash: bool,
}

impl Last<'_> {
    /// Whether it is a name that a directory can hold.
    pub fn is_plain(&self) -> bool {
        !matches!(self.name, b"" | b"." | b"..")
    }

    pub fn slot<'a>(&'a self, user: &'a User) -> Slot<'a> {
        Slot { directory: &self.directory.inode, name: self.name, user: Some(user) }
    }

    /// What a plain name stands for, under any mount that covers it.
    pub fn child(&self, fs: &Fs) -> Result<Option<Arc<Inode>>> {
        match lookup(fs, &self.directory.inode, self.name) {
            Err(Errno::ENOENT) => Ok(None),
            found => found.map(Some),
        }
    }
}

#[inline]
fn lookup(fs: &Fs, directory: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
    if name.len() > NAME_MAX {
        return Err(Errno::ENAMETOOLONG);
    }
    directory.node.lookup(fs, directory, name)
}

impl<'a> Walk<'a> {
    pub fn new(fs: &'a Fs, context: &'a Context) -> Self {
        Self {
            fs,
            context,
            user: &context.user,
            root: &context.root,
            rules: Resolve::empty(),
            links: 0,
        }
    }

    #[inline]
    pub fn start(&self, directory: FileId, path: &[u8]) -> Result<Place> {
        if path.len() >= PATH_MAX {
            Err(Errno::ENAMETOOLONG)
        } else if path.first() == Some(&b'/') {
            Ok(self.context.root.clone())
        } else if directory == FileId::NONE {
            Ok(self.context.cwd.clone())
        } else {
            self.fs.files.with(directory.0, |file| file.place.clone())
        }
    }

    /// As [`start`](Self::start), for a walk under `rules`. `scope` keeps its root, if that differs.
    #[cold]
    pub fn start_restricted(
        &mut self,
        directory: FileId,
        path: &[u8],
        rules: Resolve,
        scope: &'a OnceCell<Place>,
    ) -> Result<Place> {
        self.rules = rules;
        if !rules.intersects(SCOPED) {
            return self.start(directory, path);
        }
        if path.starts_with(b"/") {
            self.forbid(Resolve::BENEATH, Errno::EXDEV)?;
        }
        let start = self.start(directory, b"")?;
        self.root = scope.get_or_init(|| start.clone());
        Ok(start)
    }

    #[inline]
    fn forbid(&self, rules: Resolve, errno: Errno) -> Result<()> {
        if self.rules.intersects(rules) { Err(errno) } else { Ok(()) }
    }

    /// Moves to the top of whatever is mounted on `place`.
    #[inline]
    pub fn cross(&self, place: &mut Place) -> Result<()> {
        if self.fs.mounts.cross(place) {
            self.forbid(Resolve::NO_XDEV, Errno::EXDEV)
        } else {
            Ok(())
        }
    }

    fn jump(&self, place: &mut Place, target: Place) -> Result<()> {
        if !Arc::ptr_eq(&place.mount, &target.mount) {
            self.forbid(Resolve::NO_XDEV, Errno::EXDEV)?;
        }
        *place = target;
        Ok(())
    }

    /// Walks `path` from `place`, which for an absolute path is already the root.
    pub fn resolve(&mut self, mut place: Place, path: &[u8], follow: bool) -> Result<Place> {
        let (mut path, mut at) = (Cow::Borrowed(path), 0);
        loop {
            let slashes = path[at..].iter().take_while(|&&byte| byte == b'/').count();
            at += slashes;
            let rest = &path[at..];
            if (slashes != 0 || !rest.is_empty()) && !place.inode.is_directory() {
                return Err(Errno::ENOTDIR);
            }
            if rest.is_empty() {
                return Ok(place);
            }
            self.user.check(&place.inode, EXECUTE)?;
            let len = rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
            let (name, rest) = rest.split_at(len);
            at += len;
            match name {
                b"." => {}
                b".." => self.ascend(&mut place)?,
                _ => {
                    let child = lookup(self.fs, &place.inode, name)?;
                    if child.kind != Kind::Symlink || !follow && rest.is_empty() {
                        child.reached(&place.inode, name);
                        place.inode = child;
                        self.cross(&mut place)?;
                    } else {
                        (path, at) = (Cow::Owned(self.follow(&mut place, &child, rest)?), 0);
                    }
                }
            }
        }
    }

    /// Follows `link`, which is in `place`, and returns the path that is left to walk from there.
    #[inline(never)]
    pub fn follow(&mut self, place: &mut Place, link: &Inode, rest: &[u8]) -> Result<Vec<u8>> {
        self.links += 1;
        if self.links > MAX_LINKS || place.mount.has(MS_NOSYMFOLLOW) {
            return Err(Errno::ELOOP);
        }
        self.forbid(Resolve::NO_SYMLINKS, Errno::ELOOP)?;
        match link.node.link(self.fs)? {
            Link::Place(target) => {
                self.forbid(Resolve::NO_MAGICLINKS, Errno::ELOOP)?;
                self.forbid(SCOPED, Errno::EXDEV)?;
                self.jump(place, target)?;
                joined(rest, b"")
            }
            Link::Path(target) => {
                if *target.first().ok_or(Errno::ENOENT)? == b'/' {
                    self.forbid(Resolve::BENEATH, Errno::EXDEV)?;
                    self.jump(place, self.root.clone())?;
                }
                joined(&target, rest)
            }
        }
    }

    fn ascend(&self, place: &mut Place) -> Result<()> {
        let mut below = place.clone();
        while !below.is(self.root) && below.is_top() {
            let Some(point) = below.mount.point() else { break };
            below = point;
        }
        if below.is(self.root) {
            self.forbid(Resolve::BENEATH, Errno::EXDEV)?;
        } else if !below.is_top()
            && let Some(parent) = below.inode.parent()
        {
            // A rename may have taken the directory out of a bind mount, or out of the walk's scope.
            let Mount { root, volume, .. } = &*below.mount;
            if root.number != volume.system.root().number && !root.contains(&parent) {
                return Err(Errno::ENOENT);
            }
            self.jump(place, below.beside(parent))?;
            if self.rules.intersects(SCOPED) && !place.is_under(self.root) {
                return Err(Errno::EAGAIN);
            }
        }
        self.cross(place)
    }

    /// Walks all but the last component.
    pub fn last<'p>(&mut self, start: Place, path: &'p [u8]) -> Result<Last<'p>> {
        if path.is_empty() {
            return Err(Errno::ENOENT);
        }
        let end = path.iter().rposition(|&byte| byte != b'/').map_or(0, |index| index + 1);
        let begin = path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |index| index + 1);
        let directory = self.resolve(start, &path[..begin], true)?;
        if !directory.inode.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        self.user.check(&directory.inode, EXECUTE)?;
        Ok(Last { directory, name: &path[begin..end], trailing_slash: end < path.len() })
    }
}

/// The path of `place`, and whether it lies under `root`. If not, it starts at the top of the tree.
pub fn path_to(root: &Place, place: &Place) -> Result<(Vec<u8>, bool)> {
    let (mut reversed, mut place) = (Vec::new(), place.clone());
    while !place.is(root) {
        if place.is_top() {
            let Some(point) = place.mount.point() else { break };
            place = point;
            continue;
        }
        let (parent, name) = place.inode.home().ok_or(Errno::ENOENT)?;
        reversed.extend(name.iter().rev().chain(b"/"));
        if reversed.len() >= PATH_MAX {
            return Err(Errno::ENAMETOOLONG);
        }
        place.inode = parent;
    }
    if reversed.is_empty() {
        reversed.push(b'/');
    }
    reversed.reverse();
    Ok((reversed, place.is(root)))
}

impl Fs {
    #[inline]
    pub(crate) fn find(&self, at: At, path: &[u8], follow: bool) -> Result<(Arc<Context>, Place)> {
        let context = self.context(at.context)?;
        let mut walk = Walk::new(self, &context);
        let place = walk.resolve(walk.start(at.directory, path)?, path, follow)?;
        Ok((context, place))
    }

    pub(crate) fn find_last<'p>(&self, at: At, path: &'p [u8]) -> Result<(Arc<Context>, Last<'p>)> {
        let context = self.context(at.context)?;
        let mut walk = Walk::new(self, &context);
        let last = walk.last(walk.start(at.directory, path)?, path)?;
        Ok((context, last))
    }

    /// A directory that the caller may enter.
    pub(crate) fn find_directory(&self, at: At, path: &[u8]) -> Result<(Arc<Context>, Place)> {
        let (context, place) = self.find(at, path, true)?;
        if !place.inode.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        context.user.check(&place.inode, EXECUTE)?;
        Ok((context, place))
    }

    /// How procfs names `place`.
    pub(crate) fn display(&self, root: &Place, place: &Place) -> Result<Vec<u8>> {
        if let Some(text) = self.mounts.nameless.display(place) {
            return Ok(text);
        }
        let (mut path, _) = path_to(root, place)?;
        if place.inode.is_removed() {
            path.extend_from_slice(b" (deleted)");
        }
        Ok(path)
    }

    /// As `getcwd` for a directory.
    pub(crate) fn absolute_path(&self, at: At) -> Result<Vec<u8>> {
        let (context, place) = self.find(at, b"", false)?;
        if !place.inode.is_directory() {
            return self.display(&context.root, &place);
        }
        if place.inode.is_removed() {
            return Err(Errno::ENOENT);
        }
        match path_to(&context.root, &place)? {
            (path, true) => Ok(path),
            (path, false) => joined(b"(unreachable)", &path),
        }
    }

    pub(crate) fn link_text(&self, at: At, path: &[u8]) -> Result<Vec<u8>> {
        let (context, place) = self.find(at, path, false)?;
        if place.inode.kind != Kind::Symlink {
            return Err(if path.is_empty() { Errno::ENOENT } else { Errno::EINVAL });
        }
        match place.inode.node.link(self)? {
            Link::Path(target) => Ok(target.into_owned()),
            Link::Place(target) => self.display(&context.root, &target),
        }
    }
}
