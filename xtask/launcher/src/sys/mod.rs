//! Safe wrappers for the few Linux calls that the launcher makes.

use core::ffi::CStr;
use core::fmt;

use linux_raw_sys::errno::*;
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl;
use tessera_launch_protocol::WindowSize;

pub use self::interfaces::Interface;
pub use self::mounts::*;
pub use self::processes::*;
use crate::arch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u32);

pub type Result<T> = core::result::Result<T, Errno>;

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            EPERM => "Operation not permitted",
            ENOENT => "No such file or directory",
            EIO => "Input/output error",
            ENXIO => "No such device or address",
            E2BIG => "Argument list too long",
            ENOEXEC => "Exec format error",
            ENOMEM => "Cannot allocate memory",
            EACCES => "Permission denied",
            EBUSY => "Device or resource busy",
            ENODEV => "No such device",
            ENOTDIR => "Not a directory",
            EINVAL => "Invalid argument",
            ENOTTY => "Inappropriate ioctl for device",
            ENOSPC => "No space left on device",
            EROFS => "Read-only file system",
            ENAMETOOLONG => "File name too long",
            ENOSYS => "Function not implemented",
            ELOOP => "Too many levels of symbolic links",
            EBADMSG => "Bad message",
            EOPNOTSUPP => "Operation not supported",
            ETIMEDOUT => "Timed out",
            EUCLEAN => "Structure needs cleaning",
            EMEDIUMTYPE => "Wrong medium type",
            other => return write!(f, "error {other}"),
        })
    }
}

/// Each wrapper below passes plain values, or pointers that its references keep valid for the
/// length that the call uses.
macro_rules! call {
    ($number:ident $(, $argument:expr)*) => {{
        let given: &[usize] = &[$($argument as usize),*];
        let arguments = core::array::from_fn(|i| given.get(i).copied().unwrap_or(0));
        // SAFETY: as the macro's description says.
        match unsafe { arch::syscall($number, arguments) } {
            error @ -4095..0 => Err(Errno(-error as u32)),
            value => Ok(value as usize),
        }
    }};
}

// After the macro, which they use.
mod interfaces;
mod mounts;
mod processes;

/// An open descriptor, closed on drop and on `execve`.
pub struct Fd(i32);

impl Drop for Fd {
    fn drop(&mut self) {
        let _ = call!(__NR_close, self.0);
    }
}

impl Fd {
    pub fn open(path: &CStr, flags: u32) -> Result<Self> {
        let fd = call!(__NR_openat, AT_FDCWD, path.as_ptr(), flags | O_CLOEXEC | O_NOCTTY)?;
        Ok(Self(fd as i32))
    }

    /// The reading end and the writing end.
    pub fn pipe() -> Result<(Self, Self)> {
        let mut ends = [0_i32; 2];
        call!(__NR_pipe2, ends.as_mut_ptr(), O_CLOEXEC)?;
        Ok((Self(ends[0]), Self(ends[1])))
    }

    /// Another descriptor for the same file, above the standard three.
    pub fn duplicate(&self) -> Result<Self> {
        Ok(Self(call!(__NR_fcntl, self.0, F_DUPFD_CLOEXEC, 3)? as i32))
    }

    /// Makes this file the standard stream `number`.
    pub fn install(&self, number: i32) -> Result<()> {
        call!(__NR_dup3, self.0, number, 0).map(drop)
    }

    pub fn nonblocking(self) -> Result<Self> {
        call!(__NR_fcntl, self.0, F_SETFL, O_NONBLOCK).map(|_| self)
    }

    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let len = call!(__NR_read, self.0, buffer.as_mut_ptr(), buffer.len())?;
        Ok(&buffer[..len])
    }

    pub fn read_at<'a>(&self, buffer: &'a mut [u8], offset: u64) -> Result<&'a [u8]> {
        let len = call!(__NR_pread64, self.0, buffer.as_mut_ptr(), buffer.len(), offset)?;
        Ok(&buffer[..len])
    }

    /// The first of a folder's block devices for which `wanted` has an answer.
    pub fn find_block_device<T>(
        &self,
        mut wanted: impl FnMut(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut buffer = [0_u8; 2048];
        while let len @ 1.. = call!(__NR_getdents64, self.0, buffer.as_mut_ptr(), buffer.len())? {
            let mut entries = &buffer[..len];
            // After an inode's number and an offset, each has its length, its kind and its name.
            while let Some(&[.., low, high, kind]) = entries.first_chunk::<19>() {
                let name =
                    CStr::from_bytes_until_nul(&entries[19..]).ok().and_then(|it| it.to_str().ok());
                if let Some(answer) =
                    name.filter(|_| u32::from(kind) == DT_BLK).and_then(&mut wanted)
                {
                    return Ok(Some(answer));
                }
                entries = &entries[usize::from(u16::from_ne_bytes([low, high]))..];
            }
        }
        Ok(None)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<usize> {
        write(self.0, bytes)
    }

    pub fn write_all(&self, bytes: &[u8]) -> Result<()> {
        write_all(self.0, bytes)
    }

    /// Puts a terminal in raw mode, with eight-bit characters and no flow control.
    pub fn make_raw(&self) -> Result<()> {
        let mut modes =
            termios { c_iflag: 0, c_oflag: 0, c_cflag: 0, c_lflag: 0, c_line: 0, c_cc: [0; _] };
        call!(__NR_ioctl, self.0, ioctl::TCGETS, &raw mut modes)?;
        (modes.c_iflag, modes.c_oflag, modes.c_lflag) = (0, 0, 0);
        modes.c_cflag = modes.c_cflag & !(CSIZE | PARENB) | CS8 | CREAD | CLOCAL;
        (modes.c_cc[VMIN as usize], modes.c_cc[VTIME as usize]) = (1, 0);
        call!(__NR_ioctl, self.0, ioctl::TCSETS, &raw const modes).map(drop)
    }

    /// Waits until a terminal has sent its output.
    pub fn drain(&self) -> Result<()> {
        call!(__NR_ioctl, self.0, ioctl::TCSBRK, 1).map(drop)
    }

    pub fn resize(&self, size: WindowSize) -> Result<()> {
        let size = winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        call!(__NR_ioctl, self.0, ioctl::TIOCSWINSZ, &raw const size).map(drop)
    }

    /// Unlocks a pseudo-terminal's master, and returns its number.
    pub fn unlock_pty(&self) -> Result<u32> {
        let mut value = 0_u32;
        call!(__NR_ioctl, self.0, ioctl::TIOCSPTLCK, &raw const value)?;
        call!(__NR_ioctl, self.0, ioctl::TIOCGPTN, &raw mut value).map(|_| value)
    }

    pub fn make_controlling(&self) -> Result<()> {
        call!(__NR_ioctl, self.0, ioctl::TIOCSCTTY, 0).map(drop)
    }

    pub fn load_module(&self) -> Result<()> {
        call!(__NR_finit_module, self.0, c"".as_ptr(), 0).map(drop)
    }
}

fn write(fd: i32, bytes: &[u8]) -> Result<usize> {
    call!(__NR_write, fd, bytes.as_ptr(), bytes.len())
}

fn write_all(fd: i32, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[write(fd, bytes)?..];
    }
    Ok(())
}

pub fn write_stderr(bytes: &[u8]) -> Result<()> {
    write_all(2, bytes)
}

pub fn close_standard_streams() -> Result<()> {
    (0..3).try_for_each(|fd| call!(__NR_close, fd).map(drop))
}

pub fn chdir(path: &CStr) -> Result<()> {
    call!(__NR_chdir, path.as_ptr()).map(drop)
}

pub fn mkdir(path: &CStr) -> Result<()> {
    call!(__NR_mkdirat, AT_FDCWD, path.as_ptr(), 0o755).map(drop)
}

pub fn unlink(path: &CStr, flags: u32) -> Result<()> {
    call!(__NR_unlinkat, AT_FDCWD, path.as_ptr(), flags).map(drop)
}

pub fn symlink(target: &CStr, path: &CStr) -> Result<()> {
    call!(__NR_symlinkat, target.as_ptr(), AT_FDCWD, path.as_ptr()).map(drop)
}

/// Sleeps, with SIGCHLD let in, until a descriptor has one of its events. Says which have.
pub fn poll<const N: usize>(watched: [(Option<&Fd>, u32); N]) -> Result<[bool; N]> {
    let mut list = watched.map(|(fd, events)| pollfd {
        fd: fd.map_or(-1, |fd| fd.0),
        events: events as i16,
        revents: 0,
    });
    let mask = 1_u64 << (SIGPIPE - 1);
    match call!(__NR_ppoll, list.as_mut_ptr(), N, 0, &raw const mask, 8) {
        Err(Errno(EINTR)) => Ok([false; N]),
        other => other.map(|_| list.map(|entry| entry.revents != 0)),
    }
}

/// Since boot.
pub fn millis() -> u64 {
    let mut time = [0_u64; 2];
    // This clock is always there.
    let _ = call!(__NR_clock_gettime, CLOCK_MONOTONIC, time.as_mut_ptr());
    time[0] * 1000 + time[1] / 1_000_000
}

pub fn sleep_millis(millis: u32) {
    let time = [u64::from(millis / 1000), u64::from(millis % 1000) * 1_000_000];
    // Waking early does no harm.
    let _ = call!(__NR_nanosleep, time.as_ptr(), 0);
}

pub fn power_off(restart: bool) -> Result<()> {
    let command = if restart { LINUX_REBOOT_CMD_RESTART } else { LINUX_REBOOT_CMD_POWER_OFF };
    call!(__NR_reboot, LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2, command).map(drop)
}
