//! One run of QEMU, from its start to the exit status.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tessera_launch_protocol::frame::{self, Kind, MAX_FRAME, MAX_PAYLOAD};

use super::console::{Console, Event};
use super::devices::Attached;
use super::{Io, qemu};
use crate::cli::FAILED;
use crate::host;
use crate::image::{Image, Input, Streams, WindowSize};
use crate::options::Kernel;

pub const TIMED_OUT: u8 = 124;
/// As if xtask had got SIGPIPE.
pub const READER_GONE: u8 = 128 + 13;
/// How long a guest has to finish a panic report, or to power off.
const GRACE: Duration = Duration::from_secs(3);

/// The way into the guest's serial port.
#[derive(Clone)]
pub struct Port {
    input: Arc<Mutex<ChildStdin>>,
    /// Whether the launcher has started to listen.
    ready: Arc<AtomicBool>,
}

impl Port {
    fn send(&self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        let mut port = self.input.lock().unwrap_or_else(PoisonError::into_inner);
        port.write_all(frame::encode(kind, payload, &mut [0; MAX_FRAME]))
    }

    /// Tells a running command that its terminal has changed size.
    pub fn resize(&self, size: WindowSize) -> io::Result<()> {
        self.send(Kind::Resize, &size.to_bytes())
    }

    /// Has the guest kill the command, and then end the run as usual.
    pub fn stop(&self) -> io::Result<()> {
        match self.ready.load(Ordering::Relaxed) {
            true => self.send(Kind::Stop, &[]),
            false => Err(ErrorKind::NotConnected.into()),
        }
    }
}

/// A running QEMU. It is killed when this is dropped, and when the thread that started it ends.
pub struct Session<'a> {
    image: &'a Image,
    qemu: Child,
    started: Instant,
    port: Port,
    /// QEMU's own standard error.
    complaints: File,
    log: Option<File>,
    devices: Attached,
    _device_tree: Option<Input>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// QEMU ended, and the guest had not said why.
    Stopped,
    Exited(u8),
    Panicked,
    TimedOut,
}

impl<'a> Session<'a> {
    pub fn start(image: &'a Image) -> Result<Self> {
        let create = |path| File::create(path).with_context(|| format!("cannot write {path:?}"));
        let log = image.options.machine.log.as_ref().map(create).transpose()?;
        let ((mut command, device_tree), complaints) =
            (qemu::command(image)?, host::memory_file()?);
        let devices = Attached::to(&mut command, image)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(complaints.try_clone()?);
        let mut qemu = command.spawn().context("cannot start QEMU")?;
        let input = Arc::new(Mutex::new(qemu.stdin.take().context("QEMU has no input")?));
        let port = Port { input, ready: Arc::default() };
        Ok(Self {
            image,
            qemu,
            started: Instant::now(),
            port,
            complaints,
            log,
            devices,
            _device_tree: device_tree,
        })
    }

    pub fn port(&self) -> Port {
        self.port.clone()
    }

    /// Carries the streams until the run ends. Returns the status that `cargo xtask run` would.
    pub fn finish(mut self, Io { stdin, stdout, stderr }: Io) -> Result<u8> {
        let (want_input, wanted) = mpsc::channel();
        if self.image.streams != Streams::OutputOnly {
            let port = self.port();
            // Not joined: nothing can interrupt its read.
            thread::spawn(move || feed(stdin, &port, &wanted));
        }
        let mut serial = self.qemu.stdout.take().context("QEMU has no output")?;
        let mut console =
            Console::new(self.image.options.machine.kernel, stdout, stderr, self.log.take());
        if self.image.options.machine.trace {
            console.summarise_trace();
        }
        if self.image.has_both_kernels() {
            console.hear_both();
        }
        let (events, heard) = mpsc::channel();
        let ready = self.port.ready.clone();
        let last_output = &Mutex::new(Instant::now());
        let (ending, held) = thread::scope(|scope| {
            let reader = scope.spawn(move || {
                // A listener that has gone needs to hear nothing.
                let tell = |event| match event {
                    Event::WantsInput => {
                        ready.store(true, Ordering::Relaxed);
                        let _ = want_input.send(());
                    }
                    other => drop(events.send(other)),
                };
                let mut buffer = [0; 4096];
                while let len @ 1.. = serial.read(&mut buffer)? {
                    *last_output.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
                    console.take(&buffer[..len], tell)?;
                }
                console.finish(tell)
            });
            let ending = self.watch(&heard, last_output);
            let _ = self.qemu.kill();
            (ending, reader.join().expect("the console's reader does not panic"))
        });
        let held = match held {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(READER_GONE),
            other => other.context("cannot pass on the guest's output")?,
        };

        let (status, why) = match ending {
            Ending::Exited(status) => return self.devices.settle().map(|()| status),
            Ending::TimedOut => {
                (TIMED_OUT, format!("timed out after {:.1?}", self.started.elapsed()))
            }
            Ending::Panicked => (FAILED, "the kernel failed".to_owned()),
            Ending::Stopped => {
                self.qemu.wait()?;
                self.complaints.rewind()?;
                io::copy(&mut self.complaints, stderr)?;
                (FAILED, "the machine stopped before the command ended".to_owned())
            }
        };
        stderr.write_all(&held)?;
        writeln!(stderr, "xtask: {why}")?;
        Ok(status)
    }

    /// Waits until the serial port closes or time is up.
    fn watch(&self, events: &Receiver<Event>, last_output: &Mutex<Instant>) -> Ending {
        let machine = &self.image.options.machine;
        let mut deadline = machine.timeout.and_then(|t| self.started.checked_add(t));
        let mut ending = Ending::Stopped;
        loop {
            let left = || {
                let silent = last_output.lock().unwrap_or_else(PoisonError::into_inner).elapsed();
                let patience = machine.silence.map_or(Duration::MAX, |t| t.saturating_sub(silent));
                deadline.map_or(patience, |at| {
                    patience.min(at.saturating_duration_since(Instant::now()))
                })
            };
            ending = match (events.recv_timeout(left()), ending) {
                (Ok(Event::Panicked), Ending::Stopped | Ending::Exited(_)) => Ending::Panicked,
                // Disks are synced by now, and Debian's Linux cannot power the Pi off.
                (Ok(Event::Exited(status)), Ending::Stopped) if machine.kernel == Kernel::Linux => {
                    return Ending::Exited(status);
                }
                (Ok(Event::Exited(status)), Ending::Stopped) => Ending::Exited(status),
                (Ok(_), _) => continue,
                (Err(RecvTimeoutError::Timeout), _) if !left().is_zero() => continue,
                (Err(RecvTimeoutError::Timeout), Ending::Stopped) => return Ending::TimedOut,
                (Err(_), _) => return ending,
            };
            deadline = Some(Instant::now() + GRACE);
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // These fail only if it is already gone.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

/// Sends one frame of `input` each time that the guest wants one.
fn feed(mut input: impl Read, port: &Port, wanted: &Receiver<()>) {
    let mut buffer = [0; MAX_PAYLOAD];
    while wanted.recv().is_ok() {
        let len = loop {
            match input.read(&mut buffer) {
                Ok(len) => break len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    host::note(format_args!("cannot read standard input: {error}"));
                    break 0;
                }
            }
        };
        if port.send(Kind::Stdin, &buffer[..len]).is_err() || len == 0 {
            return;
        }
    }
}
