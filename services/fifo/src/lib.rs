//! The channels between machines and native programs. Neither end shares any memory with the other, and each
//! lock is held only for one copy, so nothing that a guest does can hold a real-time task up.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod pipe;

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::machines::{Channel, Fifos};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Instant, Lease, LeaseMut, Service, Wait, config, info, native};
use zerocopy::FromBytes;

use self::pipe::Pipe;

/// One way through a channel.
struct Lane {
    from: u32,
    to: u32,
    port: u32,
    pipe: Mutex<Pipe>,
    changed: Condvar,
}

pub struct Hub {
    lanes: Vec<Lane>,
    /// For each domain, whether it has news.
    bells: Vec<(Mutex<bool>, Condvar)>,
}

impl Service for Hub {
    const NAME: &'static str = "fifo";

    fn new() -> Self {
        let lanes = |&Channel { domains: [one, other], port, size }: &Channel| {
            let pipe = || Mutex::new(Pipe::new(size as usize));
            [(one, other), (other, one)].map(|(from, to)| Lane {
                from,
                to,
                port,
                pipe: pipe(),
                changed: Condvar::new(),
            })
        };
        let channels = <[Channel]>::ref_from_bytes(config()).expect("xtask lists the channels");
        let bells = (0..info().domains).map(|_| Default::default()).collect();
        Self { lanes: channels.iter().flat_map(lanes).collect(), bells }
    }
}

impl Hub {
    /// `step` moves bytes, and says whether the other end has been waiting for that.
    fn transfer(
        &self,
        port: u32,
        is_sending: bool,
        wait: bool,
        mut step: impl FnMut(&mut Pipe) -> Result<(usize, bool)>,
    ) -> Result<usize> {
        let ends = |it: &Lane| if is_sending { (it.from, it.to) } else { (it.to, it.from) };
        let caller = native::caller()?;
        let lane = self
            .lanes
            .iter()
            .find(|it| it.port == port && ends(it).0 == caller)
            .ok_or(Errno::ENOENT)?;
        let mut pipe = lane.pipe.lock();
        let (len, is_news) = loop {
            match step(&mut pipe)? {
                (0, _) if wait => lane.changed.wait(&mut pipe, Wait::Killable, Instant::NEVER)?,
                outcome => break outcome,
            }
        };
        drop(pipe);
        if is_news {
            lane.changed.notify_all();
            let (has_news, bell) = &self.bells[ends(lane).1 as usize];
            *has_news.lock() = true;
            bell.notify_all();
        }
        Ok(len)
    }
}

impl Fifos for Hub {
    fn channel(&self, nth: u32) -> Result<(u64, u32)> {
        let caller = native::caller()?;
        let lane = self
            .lanes
            .iter()
            .filter(|it| it.from == caller)
            .nth(nth as usize)
            .ok_or(Errno::ENOENT)?;
        Ok((lane.port.into(), lane.pipe.lock().size() as u32))
    }

    fn send(&self, port: u32, bytes: Lease<'_>, wait: bool) -> Result<usize> {
        self.transfer(port, true, wait && !bytes.is_empty(), |pipe| pipe.put(bytes))
    }

    fn receive(&self, port: u32, mut into: LeaseMut<'_>, wait: bool) -> Result<usize> {
        self.transfer(port, false, wait && !into.is_empty(), |pipe| pipe.take(&mut into))
    }

    fn await_change(&self) -> Result<()> {
        let (has_news, bell) = self.bells.get(native::caller()? as usize).ok_or(Errno::ENOENT)?;
        let mut has_news = has_news.lock();
        while !core::mem::take(&mut *has_news) {
            bell.wait(&mut has_news, Wait::Killable, Instant::NEVER)?;
        }
        Ok(())
    }
}
