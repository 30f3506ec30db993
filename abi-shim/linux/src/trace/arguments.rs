//! Shows a call's arguments. A letter gives the kind of each:
//!
//! | Letters | Kind |
//! |---|---|
//! | `i`, `l`, `u` | A number: an `int`, a `long` or a size |
//! | `w`, `x`, `o` | Bits: 32, 64, or a mode in octal |
//! | `f`, `p` | A descriptor, a pointer |
//! | `s`, `v` | A string, a list of strings |

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use tessera_core::app;

use crate::descriptors::Fd;
use crate::user::UserPtr;

const MOST_STRING_BYTES: usize = 72;
const MOST_LISTED: usize = 4;

/// For the calls whose handlers' types do not tell a string from a buffer, or a mode from flags.
pub fn special_kinds(name: &str) -> Option<&'static [u8]> {
    Some(match name {
        "chdir" | "chroot" | "rmdir" | "unlink" | "mq_unlink" => b"s",
        "stat" | "lstat" | "statfs" | "utime" | "utimes" => b"sp",
        "access" | "umount2" | "memfd_create" => b"sw",
        "chmod" | "creat" | "mkdir" => b"so",
        "link" | "rename" | "symlink" | "pivot_root" | "removexattr" | "lremovexattr" => b"ss",
        "chown" | "lchown" => b"sii",
        "readlink" | "listxattr" | "llistxattr" => b"spu",
        "getxattr" | "lgetxattr" => b"sspu",
        "setxattr" | "lsetxattr" => b"sspuw",
        "fgetxattr" => b"fspu",
        "fsetxattr" => b"fspuw",
        "fremovexattr" => b"fs",
        "truncate" => b"sl",
        "mknod" => b"sow",
        "open" => b"swo",
        "mq_open" => b"swop",
        "mount" => b"sssxp",
        "execve" => b"svp",
        "execveat" => b"fsvpw",
        "openat" => b"fswo",
        "openat2" | "readlinkat" => b"fspu",
        "faccessat" | "unlinkat" | "inotify_add_watch" => b"fsw",
        "faccessat2" => b"fsww",
        "fchmodat" | "mkdirat" => b"fso",
        "fchmodat2" | "mknodat" => b"fsow",
        "fchownat" => b"fsiiw",
        "futimesat" => b"fsp",
        "newfstatat" | "utimensat" => b"fspw",
        "statx" => b"fswwp",
        "name_to_handle_at" => b"fsppw",
        "symlinkat" => b"sfs",
        "renameat" => b"fsfs",
        "linkat" | "renameat2" => b"fsfsw",
        "fchmod" => b"fo",
        "umask" => b"o",
        _ => return None,
    })
}

/// The result is ASCII.
pub fn show(kinds: &[u8], registers: [u64; 6]) -> String {
    kinds
        .iter()
        .zip(registers)
        .map(|(&kind, value)| one(kind, value))
        .collect::<Vec<_>>()
        .join(", ")
}

fn one(kind: u8, value: u64) -> String {
    match kind {
        b'f' if value as u32 == Fd::WORKING_DIRECTORY.0 => "AT_FDCWD".into(),
        b'f' | b'i' => format!("{}", value as i32),
        b'l' => format!("{}", value as i64),
        b'u' => format!("{value}"),
        b'o' => format!("0{:o}", value as u16),
        b'w' => one(b'x', u64::from(value as u32)),
        b'p' | b's' | b'v' if value == 0 => "NULL".into(),
        b's' => string(value).unwrap_or_else(|| one(b'p', value)),
        b'v' => list(UserPtr::new(value)),
        _ if value < 10 => format!("{value}"),
        _ => format!("{value:#x}"),
    }
}

fn string(address: u64) -> Option<String> {
    let mut buffer = [0; MOST_STRING_BYTES];
    let len = app::read(address, &mut buffer);
    match buffer[..len].iter().position(|&byte| byte == 0) {
        Some(end) => Some(format!("\"{}\"", buffer[..end].escape_ascii())),
        None => (len > 0).then(|| format!("\"{}\"...", buffer[..len].escape_ascii())),
    }
}

fn list(start: UserPtr<u64>) -> String {
    let addresses = (0..=MOST_LISTED).map_while(|index| start.at(index).read().ok());
    let item =
        |(index, address)| if index < MOST_LISTED { one(b's', address) } else { "...".into() };
    let items: Vec<_> =
        addresses.take_while(|&address| address != 0).enumerate().map(item).collect();
    format!("[{}]", items.join(", "))
}
