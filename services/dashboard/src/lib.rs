//! The dashboard draws a frame every 10 ms, whatever its guests do. They send it lines of text over channels.
//!
//! An earlier life may have left half a line, so a guest starts with an empty one.
//!
//! | Line | Meaning |
//! |---|---|
//! | `speed N` | What to show, from 0 to 255 |
//! | `hello` | A guest has started |
//! | `stamp NANOS` | When, by the counter, this was sent |
//! | `status` | Answers with a line of names and numbers |
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod gauge;
mod screen;

use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::machines::Fifos;
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::{Instant, Lease, LeaseMut, Peer, Service, Wait, thread, time};

use self::gauge::Gauge;
use self::screen::Screen;

const PERIOD: u64 = 10_000_000;
/// Above init's restarts. Messages come below every service's own threads, and above any guest.
const DRAWING_PRIORITY: u8 = SERVICE_PRIORITY + 12;
const LISTENING_PRIORITY: u8 = SERVICE_PRIORITY - 1;
/// A longer one is dropped.
const MAX_LINE: usize = 64;

static FIFOS: Peer<dyn Fifos> = Peer::new();

/// Times are in nanoseconds.
#[derive(Default)]
pub struct Dashboard {
    speed: AtomicU64,
    frames: AtomicU64,
    missed: AtomicU64,
    /// When the first frame was finished, and the longest from the start of a period to the end of its frame.
    first: AtomicU64,
    worst: AtomicU64,
    hellos: AtomicU64,
    /// How long the last stamp took to come.
    latency: AtomicU64,
}

impl Service for Dashboard {
    const NAME: &'static str = "dashboard";

    fn new() -> Self {
        Self::default()
    }

    fn start(&'static self) -> Result<()> {
        thread::spawn(DRAWING_PRIORITY, || self.draw())?;
        let mut ports = (0..).map_while(|nth| FIFOS.channel(nth).ok()).map(|it| it.0 as u32);
        ports.try_for_each(|port| {
            thread::spawn(LISTENING_PRIORITY, move || self.listen(port)).map(drop)
        })
    }
}

impl Dashboard {
    fn draw(&self) {
        let (mut gauge, mut screen) = (Gauge::new(), Screen::open());
        let mut start = time::now().0;
        while thread::sleep_until(Wait::Killable, Instant(start)).is_ok() {
            let frame = self.frames.fetch_add(1, Relaxed);
            gauge.draw(self.speed.load(Relaxed) as u8, frame);
            // A driver that has restarted needs opening again.
            let is_lost = screen.as_ref().is_some_and(|it| it.show(&gauge).is_err());
            if is_lost {
                screen = Screen::open().or(screen);
            }
            let taken = time::now().0 - start;
            let _ = self.first.compare_exchange(0, start + taken, Relaxed, Relaxed);
            self.worst.fetch_max(taken, Relaxed);
            self.missed.fetch_add((taken / PERIOD).max(is_lost.into()), Relaxed);
            start += (taken / PERIOD + 1) * PERIOD;
        }
    }

    fn listen(&self, port: u32) {
        let (mut room, mut line) = ([0; 512], Vec::with_capacity(MAX_LINE));
        while let Ok(len) = FIFOS.receive(port, LeaseMut::new(&mut room), true) {
            for &byte in &room[..len] {
                if byte == b'\n' {
                    if let (Ok(text), ..MAX_LINE) = (str::from_utf8(&line), line.len()) {
                        self.obey(port, text);
                    }
                    line.clear();
                } else if line.len() < MAX_LINE {
                    line.push(byte);
                }
            }
            thread::progress();
        }
    }

    fn obey(&self, port: u32, line: &str) {
        match line
            .split_once(' ')
            .map_or((line, None), |(word, rest)| (word, rest.parse::<u64>().ok()))
        {
            ("speed", Some(speed)) => self.speed.store(speed.min(255), Relaxed),
            ("stamp", Some(sent)) => {
                self.latency.store(time::now().0.saturating_sub(sent), Relaxed)
            }
            ("hello", None) => _ = self.hellos.fetch_add(1, Relaxed),
            ("status", None) => {
                let Self { speed, frames, missed, first, worst, hellos, latency } = self;
                let status = format!(
                    "speed {speed:?} frames {frames:?} missed {missed:?} first {first:?} worst {worst:?} \
                     hellos {hellos:?} latency {latency:?}\n"
                );
                // It never waits for a guest.
                let _ = FIFOS.send(port, Lease::new(status.as_bytes()), false);
            }
            _ => {}
        }
    }
}
