//! With no host: runs the command, if there is one, on the console, until it ends or the machine is told to stop.

use linux_raw_sys::general::{__WALL, SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, WNOHANG};
use tessera_launch_protocol::Request;

use crate::console::Console;
use crate::daemons::Daemons;
use crate::sys;
use crate::{Ending, Failure, Step, exec, setup};

/// What BusyBox's `reboot`, `halt` and `poweroff` send to the first process, and what Ctrl-Alt-Del would.
const AWAITED: [u32; 5] = [SIGCHLD, SIGTERM, SIGUSR1, SIGUSR2, SIGINT];
/// How long processes have between `SIGTERM` and `SIGKILL`.
const GRACE_MILLIS: u32 = 5_000;
/// The POSIX library cannot wait for a signal.
const HEARS_SIGNALS: bool = !cfg!(feature = "posix");

pub fn run(console: &Console, request: &Request) -> Result<Ending, Failure> {
    if HEARS_SIGNALS {
        sys::block_signals(&AWAITED).step("block signals")?;
    }
    let mut daemons = Daemons::start(console, request, &console.port)?;
    let command =
        request.arguments().next().map(|_| exec::spawn(request, [&console.port; 3])).transpose()?;
    if command.is_none() {
        console.complain("the system is up");
    }
    let ending = loop {
        match sys::wait(if HEARS_SIGNALS { WNOHANG | __WALL } else { __WALL }) {
            Ok(Some((process, status))) if Some(process) == command => {
                break Ending::Exited(status);
            }
            Ok(Some((process, status))) => daemons.reaped(process, status),
            Err(errno) if !HEARS_SIGNALS => return Err(errno).step("wait"),
            _ => match sys::await_signal(&AWAITED) {
                Ok(SIGTERM | SIGINT) => break Ending::Restart,
                Ok(SIGUSR1 | SIGUSR2) => break Ending::PowerOff,
                _ => {}
            },
        }
    };
    if HEARS_SIGNALS && sys::signal_others(SIGTERM).is_ok() {
        let are_gone = || {
            core::iter::repeat_with(|| sys::wait(WNOHANG | __WALL))
                .find(|it| !matches!(it, Ok(Some(_))))
        };
        setup::retry(GRACE_MILLIS, || matches!(are_gone(), Some(Err(_))));
    }
    crate::relay::end_others();
    Ok(ending)
}
