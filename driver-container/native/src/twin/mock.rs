//! A controller and its container, which both act while the twin's listener waits.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use tessera_interfaces::Result;
use tessera_interfaces::nvme_twin::{Controller, Namespace, Queues};
use tessera_runtime::{Faults, Lease, LeaseMut};

use super::Bell;
use super::port::Port;
use super::share::Share;
use super::volume::Volume;
use crate::disk::pages::PAGE;
use crate::disk::tests::pattern;
use crate::io::Dma;
use crate::watchdog::Ticks;

pub const SIZE: usize = 4 << 20;
const BUS: u64 = 0x7000_0000;

pub const CONTROLLER: Controller = Controller {
    location: 8,
    queue: 2,
    depth: 1024,
    stride: 4,
    largest: 512 << 10,
    has_cache: 1,
    timeout_seconds: 30,
};
/// Both are views of the same bytes.
pub const NAMESPACES: [Namespace; 2] = [
    Namespace { sectors: SIZE as u64 / 512, sector: 512, id: 1, number: 1, read_only: 0 },
    Namespace { sectors: SIZE as u64 / 4096, sector: 4096, id: 32, number: 2, read_only: 0 },
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seen {
    pub opcode: u8,
    pub offset: usize,
    pub len: usize,
}

pub enum Answer {
    Status(u16),
    /// It does the work, and posts these words 2 and 3 in place of the true ones.
    Altered(fn(u64) -> Vec<u64>),
    Never,
}

pub const GOOD: Answer = Answer::Status(0);

#[derive(Default)]
struct Pair {
    place: Queues,
    fetched: u32,
    tail: u32,
    posted: u32,
    head: u32,
}

pub struct Machine {
    memory: Dma,
    pair: Option<Pair>,
    is_roused: bool,
    /// The answers that it has withheld.
    ignored: Vec<u64>,
    pub controller: Controller,
    pub namespaces: Vec<Namespace>,
    pub bytes: Vec<u8>,
    pub seen: Vec<Seen>,
    /// The most commands that it has fetched at once.
    pub depth: usize,
    pub answer: Box<dyn FnMut(Seen) -> Answer + Send>,
    pub has_container: bool,
    pub resets: u32,
    pub ticks: u32,
    /// Runs at each tick.
    pub on_tick: fn(&Mock, u32),
}

impl Machine {
    fn at(&self, address: u64) -> usize {
        (address - BUS) as usize
    }

    /// The offsets of a command's pages, by section 4.3.
    fn pages(&self, [first, second]: [u64; 2], len: usize) -> Vec<usize> {
        let mut all = vec![first];
        match len.div_ceil(PAGE) as u64 {
            1 => {}
            2 => all.push(second),
            count => {
                assert!(second % PAGE as u64 + (count - 1) * 8 <= PAGE as u64, "it needs a chain");
                all.extend(
                    (0..count - 1).map(|n| self.memory.read::<u64>(self.at(second + 8 * n))),
                );
            }
        }
        assert!(all.iter().all(|address| address % PAGE as u64 == 0));
        all.into_iter().map(|address| self.at(address)).collect()
    }

    /// Returns words 2 and 3 of each completion, without the phase tag.
    fn execute(&mut self, words: [u64; 8]) -> Vec<u64> {
        assert_eq!([words[1], words[2], words[6] >> 16, words[7], words[0] & 0xff00], [0; 5]);
        let namespace = self.namespaces.iter().find(|it| u64::from(it.id) == words[0] >> 32);
        let (sector, opcode) = (namespace.unwrap().sector as usize, words[0] as u8);
        let len = if opcode == 0 { 0 } else { (words[6] as usize + 1) * sector };
        assert!(len <= self.controller.largest as usize);
        let seen = Seen { opcode, offset: words[5] as usize * sector, len };
        self.seen.push(seen);
        let done = u64::from(self.controller.queue) << 16 | (words[0] >> 16 & 0xffff) << 32;
        let answers = match (self.answer)(seen) {
            Answer::Status(0) => vec![done],
            Answer::Status(status) => return vec![done | u64::from(status) << 49],
            Answer::Altered(alter) => alter(done),
            Answer::Never => {
                self.ignored.push(done);
                return vec![];
            }
        };
        let pages = if len == 0 { vec![] } else { self.pages([words[3], words[4]], len) };
        for (at, bytes) in pages.into_iter().zip(self.bytes[seen.offset..][..len].chunks_mut(PAGE))
        {
            match opcode {
                1 => self.memory.copy_out(at, LeaseMut::new(bytes), Faults::Refuse),
                _ => self.memory.copy_in(at, Lease::new(bytes), Faults::Refuse),
            };
        }
        answers
    }

    /// Does all that it has been shown, in reverse.
    pub fn work(&mut self) {
        let Some(mut pair) = self.pair.take() else { return };
        let (Queues { submissions, depth, .. }, mut fetched) = (pair.place, vec![]);
        while pair.fetched != pair.tail {
            let at = self.at(submissions) + pair.fetched as usize * 64;
            fetched.push(core::array::from_fn(|nth| self.memory.read(at + 8 * nth)));
            pair.fetched = (pair.fetched + 1) % depth;
        }
        self.depth = self.depth.max(fetched.len());
        let answers: Vec<_> = fetched.into_iter().rev().flat_map(|it| self.execute(it)).collect();
        self.pair = Some(pair);
        self.post(&answers);
    }

    /// Reports success for the commands that it has ignored.
    pub fn pretend_to_finish(&mut self) {
        self.post(&self.ignored.clone());
    }

    fn post(&mut self, answers: &[u64]) {
        let mut pair = self.pair.take().unwrap();
        let Queues { completions, depth, .. } = pair.place;
        for answer in answers {
            let (entry, phase) = (pair.posted % depth, !(pair.posted / depth) & 1);
            assert_ne!((entry + 1) % depth, pair.head, "the completion queue is full");
            let at = self.at(completions) + entry as usize * 16;
            self.memory.write(at + 8, answer | u64::from(phase) << 48);
            pair.posted += 1;
        }
        self.pair = Some(pair);
        self.is_roused |= !answers.is_empty();
    }
}

#[derive(Clone)]
pub struct Mock {
    machine: Arc<Mutex<Machine>>,
    share: Arc<OnceLock<&'static Share<Mock>>>,
    bell: &'static Bell,
}

impl Mock {
    /// A twin that has just started.
    pub fn new(controller: Controller, memory: usize) -> Self {
        let memory = Dma::leaked(BUS, memory);
        let machine = Machine {
            memory,
            pair: None,
            is_roused: false,
            ignored: Vec::new(),
            controller,
            namespaces: NAMESPACES.into(),
            bytes: pattern(SIZE, 0),
            seen: Vec::new(),
            depth: 0,
            answer: Box::new(|_| GOOD),
            has_container: true,
            resets: 0,
            ticks: 0,
            on_tick: |_, _| {},
        };
        let bell = &*Box::leak(Box::new(Bell::new()));
        let mock = Self { machine: Arc::new(machine.into()), share: Arc::default(), bell };
        let share = Share::new(controller.location, mock.clone(), memory, bell);
        mock.share.get_or_init(|| Box::leak(Box::new(share)));
        mock
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }

    pub fn share(&self) -> &'static Share<Self> {
        self.share.get().unwrap()
    }

    pub fn volume(&self, id: usize) -> &'static Volume<Self> {
        self.share().volumes[id - 1].get().unwrap()
    }

    pub fn is_untouched(&self) -> bool {
        let memory = self.machine().memory;
        (0..memory.size()).all(|at| memory.read::<u8>(at) == 0xa5)
    }

    /// What the container does.
    pub fn reset(&self) -> Result<bool> {
        let (controller, namespaces) = {
            let mut machine = self.machine();
            (machine.pair, machine.resets) = (None, machine.resets + 1);
            (machine.controller, machine.namespaces.clone())
        };
        let place = self.share().prepare(&controller)?;
        assert!(place.depth <= controller.depth);
        self.machine().pair = Some(Pair { place, ..Pair::default() });
        self.share().run(&namespaces)
    }
}

impl Port for Mock {
    fn connect(&self) -> Result<u32> {
        Ok(64)
    }

    fn ring(&self, doorbell: usize, value: u32) {
        let mut machine = self.machine();
        let Controller { queue, stride, .. } = machine.controller;
        let pair = machine.pair.as_mut().expect("a doorbell rang with no queue behind it");
        assert!(value < pair.place.depth);
        match (doorbell as u32).checked_sub(2 * queue * stride) {
            Some(0) => pair.tail = value,
            Some(next) if next == stride => pair.head = value,
            _ => panic!("another queue's doorbell rang"),
        }
    }

    fn wait(&self) {
        std::thread::yield_now();
        let mut machine = self.machine();
        machine.work();
        if core::mem::take(&mut machine.is_roused) {
            return;
        }
        let has_container = machine.has_container;
        drop(machine);
        let is_heard = has_container && core::mem::take(&mut *self.bell.has_rung.lock());
        if is_heard && self.share().flow().unwrap().needs_reset() {
            self.reset().unwrap();
        } else if !is_heard {
            self.machine().ticks += 1;
            let (on_tick, ticks) = Some(self.machine()).map(|it| (it.on_tick, it.ticks)).unwrap();
            on_tick(self, ticks);
        }
    }

    fn rouse(&self) {
        self.machine().is_roused = true;
    }

    fn ticks(&self) -> Ticks {
        Ticks(self.machine().ticks)
    }
}
