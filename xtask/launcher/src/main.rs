//! The guest's first process. It prepares the file systems, runs the requested command as its child,
//! carries that command's streams to the host, and powers the machine off.
//!
//! It is a Linux program without a C library, and the same binary runs on Linux and on Tessera.
//! For a system with no shim it is linked with the POSIX library.

#![no_std]
#![no_main]

mod arch;
mod console;
mod daemons;
mod disks;
mod exec;
mod inspect;
mod modules;
mod network;
mod path;
#[cfg(feature = "posix")]
mod posix;
mod programs;
mod relay;
mod setup;
mod standalone;
mod sys;

use core::fmt;

use linux_raw_sys::general::{AT_REMOVEDIR, O_RDONLY, SIGCHLD, SIGPIPE};
use tessera_launch_protocol::{self as protocol, MAX_REQUEST, Request, Streams};

use crate::console::Console;
use crate::sys::{Errno, Fd};

/// The status when the launcher itself fails.
const FAILED: u8 = 125;

/// Why the machine stops.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Exited(u8),
    PowerOff,
    Restart,
}

/// What could not be done, and why.
struct Failure(&'static str, Errno);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot {}: {}", self.0, self.1)
    }
}

trait Step<T> {
    fn step(self, what: &'static str) -> Result<T, Failure>;
}

impl<T> Step<T> for sys::Result<T> {
    fn step(self, what: &'static str) -> Result<T, Failure> {
        self.map_err(|errno| Failure(what, errno))
    }
}

extern "C" fn main() -> ! {
    let devices = setup::mount_devices();
    // A virtual machine's console is there only afterwards.
    let modules = modules::load();
    let Ok(mut console) = Console::open() else { sys::exit(FAILED) };
    let ending = launch(&mut console, devices, modules).unwrap_or_else(|failure| {
        console.complain(failure);
        Ending::Exited(FAILED)
    });
    if let Err(failure) = sys::sync().step("sync") {
        console.complain(failure);
    }
    console.finish(ending);
    if let Err(failure) = sys::power_off(ending == Ending::Restart).step("power off") {
        console.complain(failure);
    }
    sys::exit(FAILED)
}

fn launch(
    console: &mut Console,
    devices: sys::Result<()>,
    modules: sys::Result<()>,
) -> Result<Ending, Failure> {
    static mut BUFFER: [u8; MAX_REQUEST] = [0; _];
    let buffer = &raw mut BUFFER;
    // SAFETY: there is one thread, and it comes here once.
    let request = read_request(unsafe { &mut *buffer }).step("read the request")?;
    if request.streams != Streams::Console {
        console.greet_host().step("make the console raw")?;
    }
    // A command that needs none of these can still run.
    if let Err(failure) = devices.step("mount /dev") {
        console.complain(failure);
    }
    modules.step("load a module")?;
    if let Err(failure) = remove_traces().step("remove /.tessera") {
        console.complain(failure);
    }
    request.root.map_or(Ok(()), disks::enter_root)?;
    setup::prepare(console, request.keep_tmp);
    if let Err(failure) = network::start(request.link) {
        console.complain(failure);
    }

    for address in request.addresses() {
        if let Err(failure) = network::fix(address) {
            console.complain(format_args!("{}: {failure}", address.interface));
        }
    }

    let Some(disk) = request.data else { return run(console, &request) };
    disks::mount_data(console, disk)?;
    let ending = run(console, &request);
    relay::end_others();
    if let Err(failure) = disks::unmount_data() {
        console.complain(failure);
    }
    ending
}

fn run(console: &Console, request: &Request) -> Result<Ending, Failure> {
    programs::start(console, request)?;
    if request.streams == Streams::Console {
        let ending = standalone::run(console, request)?;
        request.root.map_or(Ok(()), |_| disks::seal_root())?;
        return Ok(ending);
    }
    sys::block_signals(&[SIGCHLD, SIGPIPE]).step("block signals")?;
    sys::catch_sigchld().step("catch SIGCHLD")?;
    relay::run(console, request).map(Ending::Exited)
}

fn read_request(buffer: &mut [u8]) -> sys::Result<Request<'_>> {
    let file = Fd::open(protocol::REQUEST, O_RDONLY)?;
    let mut len = 0;
    while let more @ 1.. = file.read(&mut buffer[len..])?.len() {
        len += more;
    }
    Request::decode(&buffer[..len]).ok_or(Errno(linux_raw_sys::errno::EINVAL))
}

fn remove_traces() -> sys::Result<()> {
    sys::unlink(protocol::REQUEST, 0)?;
    sys::unlink(protocol::LAUNCHER, 0)?;
    sys::unlink(protocol::FOLDER, AT_REMOVEDIR)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let _ = sys::write_stderr(console::line(info).as_bytes());
    sys::exit(FAILED)
}
