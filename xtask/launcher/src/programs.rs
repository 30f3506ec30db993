//! Starts a system file's programs as init would, when they have had to wait for a disk.

use linux_raw_sys::errno::EIO;
use tessera_launch_protocol::Request;

use crate::console::Console;
use crate::sys::{self, Errno, Fd};
use crate::{FAILED, Failure, Step, exec};

pub fn start(console: &Console, request: &Request) -> Result<(), Failure> {
    for program in request.programs() {
        if let Err(errno) = spawn(&program) {
            let path = program.arguments().next().unwrap_or_default();
            console.complain(format_args!("{path:?}: {errno}"));
            return Err(errno).step("start the system's programs");
        }
    }
    Ok(())
}

/// Each has a session of its own, no descriptors and no environment.
fn spawn(program: &Request) -> sys::Result<()> {
    let (outcome, report) = Fd::pipe()?;
    if sys::fork()? == 0 {
        let path = program.arguments().next().unwrap_or_default();
        let entered = sys::close_standard_streams().and_then(|()| sys::setsid());
        let errno = entered.err().unwrap_or_else(|| exec::execute(path, program));
        let _ = report.write_all(&errno.0.to_ne_bytes());
        sys::exit(FAILED);
    }
    drop(report);
    match outcome.read(&mut [0; 4])? {
        [] => Ok(()),
        bytes => Err(Errno(bytes.try_into().map_or(EIO, u32::from_ne_bytes))),
    }
}
