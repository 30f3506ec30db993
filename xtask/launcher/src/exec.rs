//! Starts the command, searching PATH as a shell would.

use core::ffi::{CStr, c_char};
use core::fmt::Display;

use heapless::Vec;
use linux_raw_sys::errno::{EACCES, ENOENT, ENOEXEC, ENOTDIR};
use linux_raw_sys::general::PATH_MAX;
use tessera_launch_protocol::{MAX_STRINGS, Request, Streams};

use crate::inspect::{self, Text};
use crate::sys::{self, Errno, Fd};
use crate::{FAILED, Failure, Step, console};

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Runs the command in a session of its own, with these standard streams. Returns its id.
pub fn spawn(request: &Request, streams: [&Fd; 3]) -> Result<usize, Failure> {
    match sys::fork().step("fork")? {
        0 => match enter(request, streams) {
            Ok(()) => search(request),
            Err(failure) => die(FAILED, failure),
        },
        child => Ok(child),
    }
}

pub fn start_session(streams: [&Fd; 3]) -> Result<(), Failure> {
    (0..).zip(streams).try_for_each(|(n, stream)| stream.install(n)).step("set up the streams")?;
    sys::block_signals(&[]).step("unblock signals")?;
    sys::setsid().step("start a session")
}

fn enter(request: &Request, streams: [&Fd; 3]) -> Result<(), Failure> {
    start_session(streams)?;
    if matches!(request.streams, Streams::Console | Streams::Terminal(_)) {
        streams[0].make_controlling().step("take the terminal")?;
    }
    Ok(())
}

pub fn die(status: u8, message: impl Display) -> ! {
    let _ = sys::write_stderr(console::line(message).as_bytes());
    sys::exit(status)
}

pub fn search(request: &Request) -> ! {
    let name = request.arguments().next().unwrap_or_default().to_bytes();
    let path = request.environment().find_map(|pair| pair.to_bytes().strip_prefix(b"PATH="));
    let folders = if name.contains(&b'/') { &[] } else { path.unwrap_or_default() };

    let mut denied = false;
    for folder in folders.split(|&byte| byte == b':').filter(|_| !name.is_empty()) {
        let slash: &[u8] = if folder.is_empty() { b"" } else { b"/" };
        let mut file = Vec::<u8, { PATH_MAX as usize }>::new();
        if [folder, slash, name, b"\0"].iter().any(|part| file.extend_from_slice(part).is_err()) {
            continue;
        }
        let file = CStr::from_bytes_with_nul(&file).expect("its parts come from strings");
        let name = Text(file.to_bytes());
        // Asked first, since a kernel may start a damaged program and then kill it.
        if let Some(defect) = inspect::defect(file) {
            die(CANNOT_RUN, format_args!("{name}: {defect}"));
        }
        match execute(file, request) {
            Errno(ENOENT | ENOTDIR) => {}
            Errno(EACCES) => denied = true,
            Errno(ENOEXEC) => {
                die(CANNOT_RUN, format_args!("{name}: neither an ELF program nor a #! script"))
            }
            errno => die(CANNOT_RUN, format_args!("{name}: {errno}")),
        }
    }
    let name = Text(name);
    if denied {
        die(CANNOT_RUN, format_args!("{name}: Permission denied: not a file, or not executable"));
    }
    die(NOT_FOUND, format_args!("{name}: not found; bring it with --packages or --add"))
}

pub fn execute(file: &CStr, request: &Request) -> Errno {
    static mut POINTERS: [*const c_char; MAX_STRINGS + 2] = [core::ptr::null(); _];
    let pointers = &raw mut POINTERS;
    // SAFETY: there is one thread, and the reference ends with this call.
    let pointers = unsafe { &mut *pointers };
    let (arguments, environment) = pointers.split_at_mut(request.arguments().count() + 1);
    request.arguments().enumerate().for_each(|(i, string)| arguments[i] = string.as_ptr());
    request.environment().enumerate().for_each(|(i, string)| environment[i] = string.as_ptr());
    assert!(environment[request.environment().count()].is_null());
    // SAFETY: each list is followed by an entry that was never set.
    unsafe { sys::execve(file, arguments, environment) }
}
