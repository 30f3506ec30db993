//! Whole files, which the normal world's `tee-supplicant` keeps.

use tessera_interfaces::Result;
use tessera_interfaces::trusted::{Code, MAX_FILE, NormalFiles};
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::Front;
use crate::gate::joined;
use crate::message::{Item, Message, TEMPORARY, VALUE_IN, VALUE_OUT};
use crate::shared::Shared;
use crate::worker::Worker;

// The requests that Linux's driver takes in registers,
const ALLOCATE: u32 = 0;
const FREE: u32 = 2;
const COMMAND: u32 = 5;
// the commands of a message,
const FILES: u32 = 2;
const ALLOCATE_BUFFER: u32 = 6;
const FREE_BUFFER: u32 = 7;
// and the operations on files.
const OPEN: u64 = 0;
const CREATE: u64 = 1;
const CLOSE: u64 = 2;
const READ: u64 = 3;
const WRITE: u64 = 4;
const REMOVE: u64 = 6;
const RENAME: u64 = 7;

/// A slash, 32 digits, an ending and a NUL.
const PATH_LEN: usize = 40;
/// A buffer has the file's path, that of its draft, and then its bytes.
const PATH: u64 = 0;
const DRAFT: u64 = PATH_LEN as u64;
const DATA: u64 = 2 * DRAFT;
const PIECE: usize = 1024;

/// A physical address, and the normal world's name for that memory.
#[derive(Clone, Copy)]
struct Place(u64, u64);

/// Memory for messages to the normal world and for its supplicant, borrowed for as long as this lives.
struct Errand<'a> {
    worker: &'a Worker,
    shared: &'a Shared,
    message: Place,
    buffer: Option<Place>,
}

fn value(a: u64, b: u64, c: u64) -> Item {
    Item { attributes: VALUE_IN, words: [a, b, c] }
}

impl<'a> Errand<'a> {
    fn new(front: &'a Front, name: &[u8; 16], len: usize) -> Result<Self> {
        let worker = front.workers.iter().find(|it| it.is_current()).ok_or(Errno::EPERM)?;
        let [_, high, low, _, name_high, name_low, ..] =
            worker.ask([ALLOCATE, size_of::<Message>() as u32, 0]);
        let message =
            Some(Place(joined(high, low), joined(name_high, name_low))).filter(|it| it.0 != 0);
        let (shared, message) = (front.shared()?, message.ok_or(Errno::EREMOTEIO)?);
        let mut errand = Self { worker, shared, message, buffer: None };
        let [Item { words: [address, _, owner], .. }] =
            errand.send(ALLOCATE_BUFFER, [value(0, DATA + len as u64, 8)])?;
        errand.buffer = Some(Place(address, owner));
        shared.range(address, DATA as usize + len).or(Err(Errno::EREMOTEIO))?;

        let mut path = [0; PATH_LEN];
        path[0] = b'/';
        for (digits, byte) in path[1..].as_chunks_mut().0.iter_mut().zip(name) {
            *digits = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
        }
        shared.write(address + PATH, &path)?;
        path[33..37].copy_from_slice(b".new");
        shared.write(address + DRAFT, &path).map(|()| errand)
    }

    fn send<const N: usize>(&self, command: u32, items: [Item; N]) -> Result<[Item; N]> {
        let Place(address, name) = self.message;
        Message::new(command, &items).write(self.shared, address).or(Err(Errno::EREMOTEIO))?;
        self.worker.ask([COMMAND, (name >> 32) as u32, name as u32]);
        let mut answer = Message::read(self.shared, address).or(Err(Errno::EREMOTEIO))?;
        match answer.head.result {
            Code::SUCCESS => (&*answer.items()).try_into().or(Err(Errno::EREMOTEIO)),
            Code::ITEM_NOT_FOUND if command == FILES => Err(Errno::ENOENT),
            _ => Err(Errno::EREMOTEIO),
        }
    }

    fn part(&self, direction: u64, offset: u64, len: usize) -> Item {
        let Place(address, name) = self.buffer.expect("a new errand has one");
        Item { attributes: TEMPORARY | direction, words: [address + offset, len as u64, name] }
    }

    fn path(&self, which: u64) -> Item {
        self.part(VALUE_IN, which, PATH_LEN)
    }

    /// `body` gets the supplicant's descriptor.
    fn with_file<T>(&self, how: u64, path: u64, body: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        let result = Item { attributes: VALUE_OUT, words: [0; 3] };
        let [.., Item { words: [file, ..], .. }] =
            self.send(FILES, [value(how, 0, 0), self.path(path), result])?;
        let outcome =
            body(file).map_err(|it| if it == Errno::ENOENT { Errno::EREMOTEIO } else { it });
        let _ = self.send(FILES, [value(CLOSE, file, 0)]);
        outcome
    }
}

impl Drop for Errand<'_> {
    fn drop(&mut self) {
        if let Some(Place(_, name)) = self.buffer {
            let _ = self.send(FREE_BUFFER, [value(0, name, 0)]);
        }
        self.worker.ask([FREE, (self.message.1 >> 32) as u32, self.message.1 as u32]);
    }
}

impl NormalFiles for Front {
    fn read(&self, name: &[u8; 16], mut into: LeaseMut<'_>) -> Result<usize> {
        let room = into.len().min(MAX_FILE);
        let errand = Errand::new(self, name, room)?;
        let data = errand.part(VALUE_OUT, DATA, room);
        let [_, filled] = errand
            .with_file(OPEN, PATH, |file| errand.send(FILES, [value(READ, file, 0), data]))?;
        let len =
            Some(filled.words[1] as usize).filter(|&len| len <= room).ok_or(Errno::EREMOTEIO)?;
        for at in (0..len).step_by(PIECE) {
            let piece = &mut [0; PIECE][..PIECE.min(len - at)];
            errand.shared.read(data.words[0] + at as u64, piece)?;
            into.slice(at, piece.len()).write_all(piece)?;
        }
        Ok(len)
    }

    fn replace(&self, name: &[u8; 16], data: Lease<'_>) -> Result<()> {
        let len =
            Some(data.len()).filter(|len| (1..=MAX_FILE).contains(len)).ok_or(Errno::E2BIG)?;
        let errand = Errand::new(self, name, len)?;
        for at in (0..len).step_by(PIECE) {
            let piece = &mut [0; PIECE][..PIECE.min(len - at)];
            data.slice(at, piece.len()).read_exact(piece)?;
            errand.shared.write(errand.part(VALUE_IN, DATA + at as u64, 0).words[0], piece)?;
        }
        let write = |file, len| {
            errand.send(FILES, [value(WRITE, file, 0), errand.part(VALUE_IN, DATA, len)])
        };
        errand
            .with_file(CREATE, DRAFT, |file| {
                write(file, len)?;
                errand.send(FILES, [value(RENAME, 1, 0), errand.path(DRAFT), errand.path(PATH)])?;
                // The supplicant's writes are synchronous and its renames are not, so this makes that one last.
                write(file, 1).map(drop)
            })
            .map_err(|errno| if errno == Errno::ENOENT { Errno::EREMOTEIO } else { errno })
    }

    fn remove(&self, name: &[u8; 16]) -> Result<()> {
        let errand = Errand::new(self, name, 0)?;
        errand.send(FILES, [value(REMOVE, 0, 0), errand.path(PATH)]).map(drop)
    }
}
