//! A relay on the guest's link that drops frames. QEMU's `filter-redirector` hands it each frame,
//! after its length in four bytes, and takes back those that it passes on.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Result;
use tempfile::TempDir;

use crate::options::Options;

/// The queues of the netdev: what it gives the guest, and what it takes from it.
const QUEUES: [&str; 2] = ["tx", "rx"];
const SIDES: [&str; 2] = ["out", "in"];

#[derive(Default)]
struct Tally {
    frames: AtomicUsize,
    dropped: AtomicUsize,
}

pub struct Relay {
    folder: TempDir,
    tallies: [Arc<Tally>; 2],
}

impl Relay {
    /// Puts a relay on a netdev of the machine in `options`. It drops `share` of the frames each way.
    pub fn attach(options: &mut Options, netdev: &str, share: f64, seed: u64) -> Result<Self> {
        let relay = Self { folder: tempfile::tempdir()?, tallies: Default::default() };
        let mut add = |option: &str, value: String| {
            options.machine.devices.qemu_arg.extend([option.into(), value.into()]);
        };
        for ((queue, tally), seed) in QUEUES.iter().zip(relay.tallies.clone()).zip(seed..) {
            let [from, to] = SIDES.map(|side| {
                let path = relay.folder.path().join(format!("{queue}-{side}"));
                let escaped = path.display().to_string().replace(',', ",,");
                add("-chardev", format!("socket,id={queue}-{side},path={escaped}"));
                UnixListener::bind(path)
            });
            let ends = format!("outdev={queue}-out,indev={queue}-in");
            add(
                "-object",
                format!("filter-redirector,id={queue},netdev={netdev},queue={queue},{ends}"),
            );
            let (from, to) = (from?, to?);
            thread::spawn(move || carry(from.accept()?.0, to.accept()?.0, share, seed, &tally));
        }
        Ok(relay)
    }

    /// How many frames it has dropped, and of how many: to the guest, and from it.
    pub fn counts(&self) -> [(usize, usize); 2] {
        self.tallies
            .each_ref()
            .map(|tally| (tally.dropped.load(Relaxed), tally.frames.load(Relaxed)))
    }
}

impl Drop for Relay {
    /// Ends the threads even if QEMU never came.
    fn drop(&mut self) {
        for socket in self.folder.path().read_dir().into_iter().flatten().flatten() {
            let _ = UnixStream::connect(socket.path());
        }
    }
}

fn carry(
    from: UnixStream,
    mut to: UnixStream,
    share: f64,
    seed: u64,
    tally: &Tally,
) -> io::Result<()> {
    // QEMU does not read while it waits to write, so reading must never wait for writing.
    let (pass, passed) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || passed.iter().try_for_each(|frames| to.write_all(&frames)));
    let (mut from, mut random) =
        (BufReader::with_capacity(1 << 18, from), fastrand::Rng::with_seed(seed));
    let mut frames = Vec::new();
    loop {
        let (start, mut len) = (frames.len(), [0; 4]);
        from.read_exact(&mut len)?;
        frames.extend(len);
        from.by_ref().take(u32::from_be_bytes(len).into()).read_to_end(&mut frames)?;
        tally.frames.fetch_add(1, Relaxed);
        if random.f64() < share {
            tally.dropped.fetch_add(1, Relaxed);
            frames.truncate(start);
        }
        if from.buffer().is_empty() {
            pass.send(std::mem::take(&mut frames)).map_err(io::Error::other)?;
        }
    }
}
