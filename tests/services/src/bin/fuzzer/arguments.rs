//! Makes a method's arguments from its signature. Handles are the batch's own, or name nothing: a
//! route is the authority to act on everybody's.

use alloc::vec;
use alloc::vec::Vec;

use tessera_interfaces::files::{FileId, FileOwner, MountRequest};
use tessera_interfaces::hardware::Export;
use tessera_interfaces::memory::Segment;
use tessera_interfaces::message_queues::Notice;
use tessera_interfaces::sockets::Address;
use tessera_runtime::abi::call::{MAX_LEASES, Slot, WORDS};
use tessera_runtime::abi::lease::{Descriptor, Origin};
use tessera_runtime::rpc::{MAX_BUFFER, Parameter, Passing};
use tessera_runtime::thread;
use zerocopy::{FromBytes, IntoBytes};

use crate::catalogue::Entry;
use crate::dice::{Dice, PAGE, RARELY};
use crate::rules::Rule;

const NAMES: [&str; 20] = [
    "",
    "",
    "",
    "a",
    "a",
    "b",
    "d",
    "d/a",
    "e",
    "l",
    "fifo",
    ".",
    "/",
    "d/../b",
    "user.a",
    "user.a",
    "dev/ptmx",
    "dev/zero",
    "proc/self/stat",
    "a\0b\0",
];
/// Among the pages that [`Dice::page`] gives.
const BREAK: u64 = 1 << 30;
/// The types whose stale values cannot have become another's.
const GENERATIONAL: [&str; 3] = ["FileId", "ContextId", "SocketId"];

pub struct Held {
    pub ty: &'static str,
    pub value: u64,
    /// The route by which it was made.
    pub slot: Slot,
    pub release: Option<&'static Entry>,
}

pub struct Arguments {
    pub dice: Dice,
    pub held: Vec<Held>,
    process: u32,
    /// One for each lease, with a word to spare.
    rooms: Vec<[u64; MAX_BUFFER / 8 + 1]>,
}

impl Arguments {
    pub fn new(dice: Dice, process: u32) -> Self {
        Self { dice, held: Vec::new(), process, rooms: vec![[0; _]; MAX_LEASES] }
    }

    pub fn make(&mut self, entry: &Entry) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        for parameter in entry.method.parameters {
            let lease = match parameter.passing {
                Passing::Word(fits) => {
                    let tries = if self.dice.one_in(RARELY) { 1 } else { 8 };
                    for _ in 0..tries {
                        words[parameter.word] = self.word(entry, parameter);
                        if fits(words[parameter.word]) {
                            break;
                        }
                    }
                    continue;
                }
                // It starts in the command that is being served and runs past its end. No copy of it
                // is allowed, though its first page is there: a server must not retry for ever.
                Passing::Lease { writable } if self.dice.one_in(6) => {
                    let command = Origin::Received(writable.into());
                    Descriptor::new(command, 127, 2 + self.dice.below(600), writable)
                }
                Passing::Lease { writable } => {
                    let most = self.dice.pick(&[9, 130, 600, 3 * PAGE]);
                    Descriptor::new(
                        Origin::Own,
                        self.dice.scratch(),
                        self.dice.below(most),
                        writable,
                    )
                }
                Passing::Copied { size, many, writable } => {
                    let count = if many { self.dice.below(4) as usize } else { 1 };
                    let len = if writable {
                        size * count
                    } else {
                        self.fill(entry, parameter, size * count)
                    };
                    let room = self.rooms[parameter.word / 2].as_mut_ptr() as u64;
                    Descriptor::new(Origin::Own, room, len as u64, writable)
                }
            };
            (words[parameter.word], words[parameter.word + 1]) = (lease.start, lease.meta);
        }
        words
    }

    /// A wrong lease in place of the `good` one that starts at the word `at`.
    pub fn spoil(&mut self, entry: &Entry, at: usize, good: Descriptor) -> Descriptor {
        let is_read =
            |it: &Parameter| matches!(it.passing, Passing::Copied { writable: false, .. });
        // Scratch memory could name anything, so it never stands in for a structure.
        if !entry.method.parameters.iter().any(|it| it.word == at && is_read(it)) {
            return self.dice.bad_lease(good.size(), good.writable());
        }
        match self.dice.below(3) {
            0 => good.slice(0, good.size().saturating_sub(1)),
            1 => Descriptor::new(Origin::Own, good.start, MAX_BUFFER as u64 + 1, false),
            _ => Descriptor::new(Origin::Own, self.dice.pick(&[0, 1 << 47]), good.size(), false),
        }
    }

    /// If `entry` releases such a value, it is no longer the batch's to release.
    pub fn forget(&mut self, entry: &Entry, value: u64) {
        self.held.retain_mut(|held| {
            let released = held.value == value
                && held.release.take_if(|it| core::ptr::eq(*it, entry)).is_some();
            !released || GENERATIONAL.contains(&held.ty)
        });
    }

    fn handle(&mut self, entry: &Entry, ty: &str) -> u64 {
        // Each server of devices has its own numbers, and so do blocks and shadows.
        let is_local = ty == "DeviceHandle" || ty == "BlockId" && entry.interface != "block-access";
        let suits = |held: &&Held| held.ty == ty && (!is_local || held.slot == entry.slot);
        let count = self.held.iter().filter(suits).count() as u64;
        let found = self.held.iter().filter(suits).nth(self.dice.below(count) as usize);
        match found {
            Some(held) if !self.dice.one_in(RARELY) => held.value,
            _ if ty == "ContextId" && entry.method.name == "context_clone" => 0,
            _ if ty == "GroupId" && entry.method.name == "create" => 0,
            _ => self.dice.dead(),
        }
    }

    fn process(&mut self) -> u64 {
        let choices = [0, self.process.into(), self.process.into(), 0x7ff0_fffe];
        self.dice.pick(&choices)
    }

    fn word(&mut self, entry: &Entry, &Parameter { name, ty, .. }: &Parameter) -> u64 {
        let d = &mut self.dice;
        match (ty, name) {
            _ if entry.rule == Rule::OnNothing => d.dead(),
            ("At", _) => {
                let directory = if d.one_in(2) { 0 } else { self.handle(entry, "FileId") as u32 };
                self.handle(entry, "ContextId") << 32 | u64::from(directory)
            }
            ("ThreadId", _) if entry.interface == "linux" => thread::current().0.into(),
            ("u64", "key") if entry.interface == "keepsakes" => d.below(8),
            ("ThreadId" | "Frame", _) | ("u64", "key") => d.dead(),
            ("ListId", _) => d.pick(&[0, 900, 901, 0x7ff0_fffe, u32::MAX.into()]),
            ("UndoId" | "BudgetId", _) | ("u32", "shelf") => d.below(3),
            ("Instant", _) => d.deadline(),
            // The pseudo-terminals, and never the console.
            ("DeviceNumber", _) => {
                d.pick(&[5 << 32 | 2, 5 << 32 | 2, 136 << 32, 136 << 32 | 1, 1 << 32 | 3, u64::MAX])
            }
            ("i32", "id") if entry.interface == "sysv" => self.handle(entry, "id"),
            ("Pid", _)
            | (
                "i32" | "u32",
                "target" | "process" | "thread" | "tracee" | "who" | "group" | "id",
            ) => self.process(),
            _ if ty.ends_with("Id") || ty.ends_with("Handle") => self.handle(entry, ty),
            ("u64", "brk") => BREAK,
            ("u64", "address") if entry.method.name == "brk" => BREAK.wrapping_add(d.size(16)),
            ("u64", "address" | "new_address" | "map_top") => d.page(),
            ("u64", "start" | "end" | "from") if entry.interface == "memory" => d.page(),
            ("u64", "offset") => d.up_to(16).wrapping_mul(PAGE) + d.pick(&[0, 0, 0, 1]),
            ("u64", "len" | "new_len" | "size") => d.size(16) + d.pick(&[0, 0, 0, 1]),
            ("u64", "limit") => d.usually(u64::MAX),
            (_, "mode") => d.usually(0o777),
            ("u32", "family") => d.pick(&[1, 1, 2, 2, 10, 16, 99]),
            ("u32", "protocol") => d.usually(0),
            ("u32", "flags") if entry.interface == "sysv" => d.usually(0o5777),
            ("u32", "flags") if entry.method.name == "map" => {
                d.pick(&[0x32, 0x31, 0x12, 0x11, 0x22, 0x8032])
            }
            ("u32", "command") if d.one_in(2) => d.pick(&[0x5400, 0x8900]) + d.below(0x50),
            _ => self.integer(),
        }
    }

    fn integer(&mut self) -> u64 {
        let d = &mut self.dice;
        match d.below(10) {
            0 => d.wild(),
            1 => d.below(70),
            2 => 1 << d.below(24) | 1 << d.below(8),
            3 | 4 => 0,
            _ => d.below(4),
        }
    }

    /// Puts a value of about `len` bytes in the parameter's room, and returns its length.
    fn fill(&mut self, entry: &Entry, parameter: &Parameter, len: usize) -> usize {
        let index = parameter.word / 2;
        for at in 0..len.div_ceil(8).min(40) {
            let halves = [self.integer(), self.integer()];
            self.rooms[index][at] =
                halves[0] | if self.dice.one_in(2) { halves[1] << 32 } else { 0 };
        }
        let (process, file) = (self.process() as u32, self.handle(entry, "FileId") as u32);
        let (d, room) = (&mut self.dice, self.rooms[index].as_mut_bytes());
        let mut put = |bytes: &[u8]| {
            room[..bytes.len()].copy_from_slice(bytes);
            bytes.len()
        };
        match parameter.ty {
            // The supervisor removes these.
            "u8" if entry.interface == "message-queues" => {
                return put(d.pick(&["a", "b", "", "a/b"]).as_bytes());
            }
            "u8" if entry.interface == "sockets" => return d.pick(&[0, 4, 4, 8, 16, 24]),
            "u8" => return put(d.pick(&NAMES).as_bytes()),
            "Frame" => _ = put([(); 4].map(|()| d.dead() as u32).as_bytes()),
            "FileOwner" | "Recipient" => {
                _ = put(FileOwner { kind: d.below(4) as u32, id: process }.as_bytes())
            }
            "Address" | "Envelope" => _ = put(loopback(d).as_bytes()),
            "MountRequest" => {
                let flags = d.pick(&[0, 0, 1, 0x20, 0x1000, 0x2000, 0x10_0000]);
                MountRequest::new(b"tmpfs", flags, b"size=64k")
                    .inspect(|it| _ = put(it.as_bytes()));
            }
            "Notice" => edit(room, 1, |notice: &mut Notice| notice.process.0 = process),
            "Export" => edit(room, 1, |export: &mut Export| export.domain = d.dead() as u32),
            "Segment" => edit(room, 3, |segment: &mut Segment| {
                let (address, len) = (d.page(), d.size(4));
                let (file, file_len) = if d.one_in(2) { (0, 0) } else { (file, d.up_to(2 * PAGE)) };
                let (offset, access) = (d.usually(0), d.up_to(7) as u32);
                *segment = Segment {
                    address,
                    len,
                    offset,
                    file_len,
                    file: FileId(file),
                    access,
                    ..Segment::default()
                };
            }),
            _ => {}
        }
        len
    }
}

/// Changes the first `count` values in `room`.
fn edit<T: FromBytes + IntoBytes + zerocopy::KnownLayout>(
    room: &mut [u8],
    count: usize,
    change: impl FnMut(&mut T),
) {
    room.chunks_exact_mut(size_of::<T>()).take(count).flat_map(T::mut_from_bytes).for_each(change);
}

fn loopback(dice: &mut Dice) -> Address {
    let port = [0xf, 0xa0 + dice.below(2) as u8];
    let mut address = match dice.below(3) {
        0 => Address::of(&[&[2, 0], &port, &[127, 0, 0, 1], &[0; 8]]),
        1 => Address::of(&[&[10, 0], &port, &[0; 19], &[1, 0, 0, 0, 0]]),
        _ => Address::of(&[&[1, 0], &[dice.pick(b"\0a")], &port]),
    };
    address.len = dice.usually(address.len);
    address
}
