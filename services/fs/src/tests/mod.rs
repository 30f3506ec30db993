//! Tests through the service's interfaces, with mocks for its peers.

extern crate std;

mod cache;
mod disks;
mod drive;
mod fuzz;
mod generated;
mod locks;
mod mocks;
mod names;
mod pages;
mod paths;
mod pipes;
mod watches;

use std::prelude::rust_2024::*;
use std::{format, vec};

use tessera_interfaces::Result;
use tessera_interfaces::files::{
    At, CURRENT_OFFSET, FileId, Files, IoFlags, MountRequest, OpenFlags, Stat,
};
use tessera_runtime::{Errno, Lease, LeaseMut, Peer};

use crate::Fs;

/// Numbers that follow from a seed.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }
}

/// A process.
#[derive(Clone, Copy)]
struct Client {
    fs: &'static Fs,
    at: At,
    peers: &'static mocks::Peers,
}

impl Client {
    /// Root, on a new system that holds `paths`. Those that end with a slash are directories.
    fn new(paths: &[&str]) -> Self {
        let peers: &'static mocks::Peers = Box::leak(Box::default());
        let mut fs = Fs::with_frames(Peer::fixed(peers));
        fs.processes = Peer::fixed(peers);
        fs.linux = Peer::fixed(peers);
        fs.devices.servers.get_or_init(|| vec![peers]);
        let fs: &'static Fs = Box::leak(Box::new(fs));
        tessera_runtime::Service::start(fs).unwrap();
        let context = fs.context_clone(Default::default()).unwrap();
        let client = Self { fs, at: At { context, directory: FileId::NONE }, peers };
        for path in paths {
            match path.ends_with('/') {
                true => fs.make_directory(client.at, path.as_bytes(), 0o755).unwrap(),
                false => fs.close(client.open(path, OpenFlags::CREATE).unwrap()).unwrap(),
            }
        }
        client
    }

    fn user(self, id: u32) -> Self {
        let context = self.fs.context_clone(self.at.context).unwrap();
        let identity =
            tessera_interfaces::files::Identity { uid: id, gid: id, ..Default::default() };
        self.fs.set_credentials(context, &[identity; 2], &[]).unwrap();
        Self { at: At { context, ..self.at }, ..self }
    }

    fn open(self, path: &str, flags: OpenFlags) -> Result<FileId> {
        self.fs.open(self.at, path.as_bytes(), flags, 0o644)
    }

    fn stat(self, path: &str) -> Result<Stat> {
        let mut stat = Stat::default();
        self.fs.stat(self.at, path.as_bytes(), true, &mut stat).map(|()| stat)
    }

    fn inode(self, path: &str) -> Result<u64> {
        self.stat(path).map(|stat| stat.inode)
    }

    fn symlink(self, path: &str, target: &str) {
        self.fs.make_symlink(self.at, path.as_bytes(), target.as_bytes()).unwrap();
    }

    fn mount(self, path: &str, kind: &str, options: &str) -> Result<()> {
        let request = MountRequest::new(kind.as_bytes(), 0, options.as_bytes()).unwrap();
        self.fs.mount(self.at, path.as_bytes(), &request, kind.as_bytes())
    }

    fn read_link(self, path: &str) -> Result<String> {
        text(4096, |into| self.fs.read_link(self.at, path.as_bytes(), into))
    }

    fn cwd(self) -> Result<String> {
        text(4096, |into| self.fs.path_of(self.at, into))
    }

    fn read(self, file: FileId, len: usize) -> Result<String> {
        text(len, |into| self.fs.read(file, into, CURRENT_OFFSET, IoFlags::empty()))
    }

    fn write(self, file: FileId, text: &str) -> Result<usize> {
        Ok(self.fs.write(file, Lease::new(text.as_bytes()), CURRENT_OFFSET, IoFlags::empty())?.0)
    }

    fn pipe(self, flags: OpenFlags) -> (FileId, FileId) {
        let (reader, writer) = self.fs.pipe(self.at.context, flags).unwrap();
        (reader, FileId(writer))
    }

    /// The names that one call returns in `len` bytes.
    fn entries(self, directory: FileId, len: usize) -> Vec<String> {
        let mut bytes = vec![0; len];
        let len = self.fs.read_directory(directory, LeaseMut::new(&mut bytes)).unwrap();
        let (mut rest, mut names) = (&bytes[..len], Vec::new());
        while !rest.is_empty() {
            names.push(String::from_utf8_lossy(crate::copy::unpadded(&rest[19..])).into_owned());
            rest = &rest[usize::from(u16::from_ne_bytes([rest[16], rest[17]]))..];
        }
        names
    }

    fn list(self, path: &str) -> Vec<String> {
        self.entries(self.open(path, OpenFlags::DIRECTORY).unwrap(), 4096).split_off(2)
    }
}

fn text(len: usize, fill: impl FnOnce(LeaseMut<'_>) -> Result<usize>) -> Result<String> {
    let mut bytes = vec![0; len];
    let len = fill(LeaseMut::new(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes[..len]).into_owned())
}
