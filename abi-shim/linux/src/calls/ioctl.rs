//! `ioctl`: the commands that concern the descriptor, and the memory to lend with all others.

use linux_raw_sys::general::O_CLOEXEC;
use linux_raw_sys::ioctl::*;
use tessera_interfaces::device::framebuffer::*;
use tessera_interfaces::disks::HDIO_GETGEO;
use tessera_interfaces::files::OpenFlags;
use tessera_interfaces::jobs::Terminals;
use tessera_interfaces::recovery::{Until, outlast};

use super::descriptor::decode_flags;
use super::fcntl;
use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::task::Task;
use crate::user::UserPtr;
use crate::{FILES, Result, TERMINALS};

/// The kernel's `struct termios`, `struct termio` and `struct winsize`.
const TERMIOS: usize = 36;
const TERMIO: usize = 18;
const WINSIZE: usize = 8;
/// `struct hd_geometry`.
const GEOMETRY: usize = 16;
const INT: usize = 4;

/// How many bytes a command reads and writes at its argument.
fn sizes(command: u32) -> (usize, usize) {
    match command {
        TCGETS | TIOCGLCKTRMIOS => (0, TERMIOS),
        TCSETS | TCSETSW | TCSETSF | TIOCSLCKTRMIOS => (TERMIOS, 0),
        TCGETA => (0, TERMIO),
        TCSETA | TCSETAW | TCSETAF => (TERMIO, 0),
        TIOCGWINSZ => (0, WINSIZE),
        TIOCSWINSZ => (WINSIZE, 0),
        TIOCGPGRP | TIOCGSID | TIOCOUTQ | FIONREAD | TIOCMGET | TIOCGETD | TIOCGSOFTCAR => (0, INT),
        TIOCSPGRP | TIOCMSET | TIOCMBIS | TIOCMBIC | TIOCSETD | TIOCSSOFTCAR | TIOCPKT => (INT, 0),
        TIOCSTI => (1, 0),
        FBIOGET_VSCREENINFO => (0, VARIABLE_INFO),
        FBIOPUT_VSCREENINFO | FBIOPAN_DISPLAY => (VARIABLE_INFO, VARIABLE_INFO),
        FBIOGET_FSCREENINFO => (0, FIXED_INFO),
        FIOQSIZE | BLKGETSIZE | BLKRAGET | BLKFRAGET => (0, size_of::<u64>()),
        BLKROGET | BLKSSZGET | BLKPBSZGET | BLKIOMIN | BLKIOOPT | BLKALIGNOFF => (0, INT),
        BLKDISCARDZEROES => (0, INT),
        BLKSECTGET | BLKROTATIONAL => (0, size_of::<u16>()),
        BLKROSET => (INT, 0),
        BLKDISCARD | BLKSECDISCARD | BLKZEROOUT => (size_of::<[u64; 2]>(), 0),
        HDIO_GETGEO => (0, GEOMETRY),
        // Newer commands carry a direction in their top two bits, and a size below it.
        _ => {
            let size = (command >> 16 & 0x3fff) as usize;
            (size * (command >> 30 & 1) as usize, size * (command >> 31) as usize)
        }
    }
}

pub fn ioctl(task: &mut Task, fd: Fd, command: u32, argument: UserPtr<u8>) -> Result<u64> {
    let file = task.descriptors.file(fd)?;
    match command {
        FIOCLEX | FIONCLEX => task.descriptors.with(fd, |descriptor| {
            descriptor.close_on_exec = command == FIOCLEX;
            0
        }),
        FS_IOC_SETFLAGS => {
            FILES.set_inode_flags(task.at(file.id), argument.cast().read()?).map(|()| 0)
        }
        FIOSETOWN | SIOCSPGRP => fcntl::set_owner(task, &file, argument.cast().read()?).map(|()| 0),
        FIOGETOWN | SIOCGPGRP => argument.cast().write(&fcntl::owner(&file)?).map(|()| 0),
        TIOCGPTPEER => {
            let bits = argument.address() as u32;
            let flags = decode_flags(bits) - OpenFlags::PATH;
            let peer = OpenFile::new(FILES.open_peer(task.at(file.id), flags)?, false);
            task.install(peer, bits & O_CLOEXEC != 0).map(|fd| fd.0.into())
        }
        FIONBIO | FIOASYNC => {
            let flag = if command == FIONBIO { OpenFlags::NONBLOCK } else { OpenFlags::ASYNC };
            let mut flags = FILES.flags(file.id)?;
            flags.set(flag, argument.cast::<u32>().read()? != 0);
            file.set_flags(flags, fd.0).map(|()| 0)
        }
        _ => {
            // The range is checked when it is used: for some commands the argument is no address.
            let (address, (input, output)) = (argument.address(), sizes(command));
            let input = tessera_runtime::Lease::application(address, input);
            let output = tessera_runtime::LeaseMut::application(address, output);
            file.ioctl(command, address, input, output)
        }
    }
}

pub fn vhangup(_: &mut Task) -> Result<()> {
    outlast::<dyn Terminals, _>(Until::Interrupted, || TERMINALS.hang_up_own())
}
