//! Queues and sockets, against a driver that is right or wrong.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU8;

use proptest::prelude::*;
use tessera_interfaces::machines::Fifos;
use tessera_runtime::machine::Shared;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::IntoBytes;

use super::vsock::*;
use super::*;

const START: u64 = 0x4000_0000;
const LEN: u64 = 0x1_0000;
const PORT: u32 = 7;

struct Driver {
    memory: Memory,
    queues: [Queue; 3],
    posted: [u16; 3],
}

impl Driver {
    fn new() -> Self {
        let bytes = Shared(Vec::from_iter((0..LEN).map(|_| AtomicU8::new(0))).leak());
        let queues = [0, 1, 2].map(|nth| {
            let mut queue = Queue::default();
            (queue.size, queue.addresses) =
                (8, [0, 0x100, 0x200].map(|it| START + nth * 0x400 + it));
            queue.start().map(|()| queue).unwrap()
        });
        Self { memory: Memory { start: START, bytes }, queues, posted: [0; 3] }
    }

    /// Each descriptor is an address, a length, flags and the next. The chain starts with the first.
    fn post(&mut self, nth: usize, descriptors: &[(u64, u32, u16, u16)]) {
        let [table, ring, _] = self.queues[nth].addresses;
        for (at, &(address, len, flags, next)) in (table..).step_by(16).zip(descriptors) {
            self.memory
                .write(
                    at,
                    &[address, u64::from(len) | u64::from(flags) << 32 | u64::from(next) << 48],
                )
                .unwrap();
        }
        self.posted[nth] += 1;
        self.memory.write(ring + 2, &self.posted[nth]).unwrap();
    }

    fn send(
        &mut self,
        vsock: &mut Vsock,
        from_port: u32,
        operation: u16,
        data: &[u8],
    ) -> Result<()> {
        let (len, usual) = (
            data.len() as u32,
            Header {
                from: 3,
                to: 2,
                to_port: PORT,
                kind: 1,
                flags: 3,
                window: 6,
                ..Header::default()
            },
        );
        let packet = [Header { from_port, operation, len, ..usual }.as_bytes(), data].concat();
        self.memory.write(START + 0x2000, &packet[..])?;
        self.post(1, &[(START + 0x2000, packet.len() as u32, 0, 0)]);
        vsock.serve(&self.memory, &mut self.queues)
    }

    /// The guest's port, the operation and the bytes of the next packet.
    fn receive(&mut self, vsock: &mut Vsock) -> Option<(u32, u16, Vec<u8>)> {
        self.post(0, &[(START + 0x1000, 100, 2, 0)]);
        vsock.serve(&self.memory, &mut self.queues).unwrap();
        if self.memory.read::<u16>(START + 0x202).unwrap() != self.posted[0] {
            self.posted[0] -= 1;
            self.memory.write(START + 0x102, &self.posted[0]).unwrap();
            return None;
        }
        let (header, data): (Header, [u8; 56]) =
            (self.memory.read(START + 0x1000).unwrap(), self.memory.read(START + 0x102c).unwrap());
        Some((header.to_port, header.operation, data[..header.len as usize].into()))
    }
}

/// A channel of eight bytes, whose two ends are the same.
#[derive(Default)]
struct Loop(Mutex<VecDeque<u8>>);

impl Fifos for Loop {
    fn channel(&self, nth: u32) -> tessera_interfaces::Result<(u64, u32)> {
        (nth == 0).then_some((PORT.into(), 8)).ok_or(Errno::ENOENT)
    }

    fn send(&self, _: u32, bytes: Lease<'_>, _: bool) -> tessera_interfaces::Result<usize> {
        let mut held = self.0.lock().unwrap();
        let mut room = vec![0; bytes.len().min(8 - held.len())];
        bytes.read_exact(&mut room)?;
        held.extend(&room);
        Ok(room.len())
    }

    fn receive(
        &self,
        _: u32,
        mut into: LeaseMut<'_>,
        _: bool,
    ) -> tessera_interfaces::Result<usize> {
        let mut held = self.0.lock().unwrap();
        let len = into.len().min(held.len());
        into.write_all(&Vec::from_iter(held.drain(..len))).map(|()| len)
    }

    fn await_change(&self) -> tessera_interfaces::Result<()> {
        Err(Errno::EINTR)
    }
}

fn vsock() -> Vsock {
    Vsock::new(Box::leak(Box::<Loop>::default()))
}

#[test]
fn a_chain_is_one_run_of_bytes_each_way() {
    let (mut driver, mut room) = (Driver::new(), [0; 9]);
    driver.memory.write(START + 0x1000, b"abcdefgh").unwrap();
    driver.post(
        0,
        &[(START + 0x1005, 3, 1, 2), (START + 0x1100, 4, 2, 0), (START + 0x1000, 2, 1, 1)],
    );
    let chain = driver.queues[0].peek(&driver.memory).unwrap().unwrap();
    assert_eq!((chain.readable.read(1, &mut room), &room[..4]), (4, &b"ghab"[..]));
    assert_eq!(chain.writable.write(1, b"12345"), 3);
    assert_eq!(driver.memory.read(START + 0x1100), Ok(*b"\x00123\0"));
}

#[test]
fn each_flaw_of_a_chain_is_named() {
    for (descriptors, flaw) in [
        (&[(START, 1, 1, 0)][..], "loop"),
        (&[(START, 1, 1, 8)], "beyond the table"),
        (&[(START + LEN - 1, 2, 0, 0)], "outside"),
        (&[(u64::MAX, 2, 0, 0)], "outside"),
        (&[(START - 1, 1, 2, 0)], "outside"),
        (&[(START, 16, 4, 0)], "flags"),
        (&[(START, 1, 3, 1), (START, 1, 0, 0)], "flags"),
    ] {
        let mut driver = Driver::new();
        driver.post(0, descriptors);
        let fault = driver.queues[0].peek(&driver.memory).err().unwrap();
        assert!(fault.to_string().contains(flaw), "{descriptors:?} gives {fault}");
    }
    let mut driver = Driver::new();
    (0..9).for_each(|_| driver.post(0, &[(START, 1, 0, 0)]));
    assert!(driver.queues[0].peek(&driver.memory).is_err());
}

#[test]
fn a_stream_keeps_to_the_guests_window_and_its_bytes_outlast_it() {
    let (mut driver, vsock) = (Driver::new(), &mut vsock());
    driver.send(vsock, 1, DATA, b"stray").unwrap();
    assert_eq!(driver.receive(vsock), Some((1, RESET, vec![])));
    driver.send(vsock, 2, REQUEST, b"").unwrap();
    driver.send(vsock, 2, DATA, b"0123456789abcdefgh").unwrap();
    assert_eq!(driver.receive(vsock), Some((2, RESPONSE, vec![])));
    assert_eq!(driver.receive(vsock), Some((2, DATA, b"012345".into())));
    assert_eq!(driver.receive(vsock), None);

    driver.send(vsock, 2, SHUTDOWN, b"").unwrap();
    driver.send(vsock, 3, REQUEST, b"").unwrap();
    assert_eq!(driver.receive(vsock), Some((2, RESET, vec![])));
    assert_eq!(driver.receive(vsock), Some((3, RESPONSE, vec![])));
    assert_eq!(driver.receive(vsock), Some((3, DATA, b"6789ab".into())));
    let beyond = driver.send(vsock, 3, DATA, &[0; WINDOW as usize + 1]);
    assert_eq!(beyond, Err(Fault::Queue("it has sent more than its credit")));
}

proptest! {
    /// The buffers lie over the rings, so the device scribbles on those too.
    #[test]
    fn no_contents_of_the_rings_make_it_panic_or_hang(words in prop::collection::vec((0..0x400_u64, 0..10_u16), 0..200)) {
        let (mut driver, vsock) = (Driver::new(), &mut vsock());
        driver.send(vsock, 2, REQUEST, b"").unwrap();
        (0..2).for_each(|nth| driver.post(nth, &[(START + 0x100, 0x600, 2 - 2 * nth as u16, 1); 8]));
        for (at, word) in words {
            driver.memory.write(START + 2 * at, &word).unwrap();
            let outcome = vsock.serve(&driver.memory, &mut driver.queues);
            prop_assert!(matches!(outcome, Ok(()) | Err(Fault::Queue(_))));
        }
    }
}
