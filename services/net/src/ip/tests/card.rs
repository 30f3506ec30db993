//! A link's driver, whose frames a test carries.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tessera_interfaces::Result;
use tessera_interfaces::links::{FrameHeader, LinkState, Links};
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::{FromBytes, IntoBytes};

#[derive(Default)]
pub struct Card {
    pub address: Mutex<[u8; 6]>,
    pub sent: Mutex<Vec<Vec<u8>>>,
    pub arrived: Mutex<VecDeque<Vec<u8>>>,
    /// How often it has been given frames.
    pub batches: AtomicUsize,
    pub is_unplugged: AtomicBool,
    /// What every call gives while its container or its device is away.
    pub absence: Mutex<Option<Errno>>,
}

impl Card {
    pub fn new(address: [u8; 6]) -> &'static Self {
        Box::leak(Box::new(Self { address: address.into(), ..Self::default() }))
    }

    fn check(&self) -> Result<()> {
        self.absence.lock().unwrap().map_or(Ok(()), Err)
    }
}

impl Links for Card {
    fn state(&self, _: u32, into: &mut LinkState) -> Result<()> {
        let carrier = (!self.is_unplugged.load(Relaxed)).into();
        let address = *self.address.lock().unwrap();
        self.check().map(|()| *into = LinkState { address, mtu: 1500, carrier })
    }

    fn transmit(&self, _: u32, batch: Lease<'_>) -> Result<usize> {
        self.check()?;
        self.batches.fetch_add(1, Relaxed);
        let mut bytes = vec![0; batch.len()];
        batch.read_exact(&mut bytes)?;
        let (mut rest, mut count) = (&bytes[..], 0);
        while let Ok((header, frame)) = FrameHeader::read_from_prefix(rest) {
            assert!(header.len <= 1514, "a frame of {} bytes", header.len);
            self.sent.lock().unwrap().push(frame[..header.len.into()].to_vec());
            (rest, count) = (rest.get(header.stride()..).unwrap_or_default(), count + 1);
        }
        Ok(count)
    }

    fn receive(&self, _: u32, mut batch: LeaseMut<'_>) -> Result<usize> {
        self.check()?;
        let (mut bytes, mut arrived) = (Vec::new(), self.arrived.lock().unwrap());
        while let Some(frame) = arrived.pop_front_if(|_| bytes.len() < 32 << 10) {
            let (header, start) =
                (FrameHeader { len: frame.len() as u16, ..Default::default() }, bytes.len());
            bytes.extend([header.as_bytes(), &frame].concat());
            bytes.resize(start + header.stride(), 0);
        }
        batch.write_all(&bytes).map(|()| bytes.len())
    }
}
