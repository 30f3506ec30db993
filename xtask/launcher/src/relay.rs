//! Runs the command, and carries its streams to and from the host until it ends.

use heapless::Vec;
use linux_raw_sys::errno::{EAGAIN, EIO};
use linux_raw_sys::general::{__WALL, O_RDWR, POLLIN, POLLOUT, SIGKILL, WNOHANG};
use tessera_launch_protocol::frame::{Decoder, Item, Kind, MAX_FRAME, MAX_PAYLOAD};
use tessera_launch_protocol::{Request, Streams, WindowSize};

use crate::console::Console;
use crate::daemons::Daemons;
use crate::path::Path;
use crate::sys::{self, Errno, Fd};
use crate::{Failure, Step, exec};

/// Ctrl-D.
const END_OF_FILE: u8 = 4;

/// Returns the command's status, once every other process is gone and all output is sent.
pub fn run(console: &Console, request: &Request) -> Result<u8, Failure> {
    if let Streams::Terminal(size) = request.streams {
        let (master, slave) = open_pty(size).step("open a pseudo-terminal")?;
        let input = master.duplicate().step("open a pseudo-terminal")?;
        let daemons = Daemons::start(console, request, &slave)?;
        // The slave stays open here, so the terminal outlasts a command that closes it.
        let child = exec::spawn(request, [&slave; 3])?;
        return Relay::new(console, true, Some(input), [Some(master), None]).run(child, daemons);
    }
    let (ours, theirs) = open_pipes().step("make pipes")?;
    let [input, stdout, stderr] = ours.map(Some);
    let input = input.filter(|_| request.streams == Streams::Pipes);
    let daemons = Daemons::start(console, request, &theirs[2])?;
    let child = exec::spawn(request, theirs.each_ref())?;
    drop(theirs);
    Relay::new(console, false, input, [stdout, stderr]).run(child, daemons)
}

/// The launcher's ends of the standard streams, and the command's.
fn open_pipes() -> sys::Result<([Fd; 3], [Fd; 3])> {
    let (stdin, stdout, stderr) = (Fd::pipe()?, Fd::pipe()?, Fd::pipe()?);
    let ours = [stdin.1.nonblocking()?, stdout.0.nonblocking()?, stderr.0.nonblocking()?];
    Ok((ours, [stdin.0, stdout.1, stderr.1]))
}

fn open_pty(size: WindowSize) -> sys::Result<(Fd, Fd)> {
    let master = Fd::open(c"/dev/ptmx", O_RDWR)?.nonblocking()?;
    master.resize(size)?;
    let path = Path::new(format_args!("/dev/pts/{}", master.unlock_pty()?));
    Ok((master, Fd::open(&path, O_RDWR)?))
}

pub fn end_others() {
    // This fails when there are none.
    let _ = sys::signal_others(SIGKILL);
    while sys::wait(__WALL).is_ok() {}
}

struct Relay<'a> {
    console: &'a Console,
    terminal: bool,
    input: Option<Fd>,
    /// Input that the command has yet to take. The host sends no more until this is empty.
    pending: Vec<u8, MAX_PAYLOAD>,
    at_line_start: bool,
    outputs: [Option<Fd>; 2],
}

impl<'a> Relay<'a> {
    fn new(
        console: &'a Console,
        terminal: bool,
        input: Option<Fd>,
        outputs: [Option<Fd>; 2],
    ) -> Self {
        Self { console, terminal, input, pending: Vec::new(), at_line_start: true, outputs }
    }

    fn run(mut self, child: usize, mut daemons: Daemons) -> Result<u8, Failure> {
        let mut decoder = Decoder::default();
        let status = 'running: loop {
            // On every turn, because a poll that finds a busy descriptor lets no signal in.
            while let Some((pid, status)) = sys::wait(WNOHANG | __WALL).step("wait")? {
                if pid == child {
                    break 'running status;
                }
                daemons.reaped(pid, status);
            }
            let [host, room, outputs @ ..] = sys::poll([
                (Some(&self.console.port), POLLIN),
                (self.input.as_ref().filter(|_| !self.pending.is_empty()), POLLOUT),
                (self.outputs[0].as_ref(), POLLIN),
                (self.outputs[1].as_ref(), POLLIN),
            ])
            .step("poll")?;
            if room {
                self.deliver()?;
            }
            if host {
                self.receive(&mut decoder)?;
            }
            for stream in (0..2).filter(|&stream| outputs[stream]) {
                self.forward(stream)?;
            }
        };
        end_others();
        for stream in 0..2 {
            while self.forward(stream)? {}
        }
        Ok(status)
    }

    /// Sends some of an output stream to the host. Returns whether there was any.
    fn forward(&mut self, stream: usize) -> Result<bool, Failure> {
        let Some(output) = &self.outputs[stream] else { return Ok(false) };
        match output.read(&mut [0; MAX_PAYLOAD]) {
            Err(Errno(EAGAIN)) => {}
            Ok([]) | Err(Errno(EIO)) => self.outputs[stream] = None,
            bytes => {
                let (kind, bytes) =
                    ([Kind::Stdout, Kind::Stderr][stream], bytes.step("read output")?);
                return self.console.send(kind, bytes).step("write to the console").map(|()| true);
            }
        }
        Ok(false)
    }

    fn receive(&mut self, decoder: &mut Decoder) -> Result<(), Failure> {
        let mut buffer = [0; MAX_FRAME];
        // Going on after a hang-up would spin.
        let bytes = self.console.port.read(&mut buffer);
        let bytes = bytes.and_then(|b| if b.is_empty() { Err(Errno(EIO)) } else { Ok(b) });
        for &byte in bytes.step("read the console")? {
            match decoder.push(byte) {
                // The first Ctrl-D after part of a line only hands that part over.
                Some(Item::Frame(Kind::Stdin, [])) if self.terminal => {
                    self.queue(&[END_OF_FILE; 2][usize::from(self.at_line_start)..]);
                }
                Some(Item::Frame(Kind::Stdin, [])) => self.input = None,
                Some(Item::Frame(Kind::Stdin, bytes)) => self.queue(bytes),
                Some(Item::Frame(Kind::Resize, &[a, b, c, d])) => {
                    if let Some(master) = &self.outputs[0] {
                        master.resize(WindowSize::from_bytes([a, b, c, d])).step("resize")?;
                    }
                }
                // The command then ends, unless it already has.
                Some(Item::Frame(Kind::Stop, _)) => drop(sys::signal_others(SIGKILL)),
                _ => {}
            }
        }
        Ok(())
    }

    fn queue(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes).expect("the host waits for `More`");
        self.at_line_start = matches!(bytes.last(), Some(b'\n' | b'\r'));
    }

    fn deliver(&mut self) -> Result<(), Failure> {
        let Some(input) = &self.input else { return Ok(()) };
        match input.write(&self.pending) {
            Ok(len) => drop(self.pending.drain(..len)),
            Err(Errno(EAGAIN)) => {}
            // Nobody reads any more, so the host is not asked for more.
            Err(_) => self.input = None,
        }
        if self.pending.is_empty() {
            self.console.send(Kind::More, &[]).step("write to the console")?;
        }
        Ok(())
    }
}
