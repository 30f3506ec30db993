//! What a command expects to find: the usual mounts and `/dev`'s links.

use core::ffi::CStr;

use linux_raw_sys::errno::EEXIST;

use crate::console::Console;
use crate::sys::{self, Errno};

const MOUNTS: [(&CStr, &CStr, Option<&CStr>); 6] = [
    (c"proc", c"/proc", None),
    (c"sysfs", c"/sys", None),
    (c"cgroup2", c"/sys/fs/cgroup", None),
    (c"devpts", c"/dev/pts", Some(c"gid=5,mode=620,ptmxmode=666")),
    (c"tmpfs", c"/dev/shm", Some(c"mode=1777")),
    (c"tmpfs", c"/tmp", Some(c"mode=1777")),
];

const LINKS: [(&CStr, &CStr); 4] = [
    (c"/proc/self/fd", c"/dev/fd"),
    (c"/proc/self/fd/0", c"/dev/stdin"),
    (c"/proc/self/fd/1", c"/dev/stdout"),
    (c"/proc/self/fd/2", c"/dev/stderr"),
];

/// This comes first, since the console is in it.
pub fn mount_devices() -> sys::Result<()> {
    mount(c"devtmpfs", c"/dev", None)
}

/// Whatever fails is reported, and the rest is still done.
pub fn prepare(console: &Console, keep_tmp: bool) {
    let report = |what: &str, name: &CStr, result: sys::Result<()>| {
        if let Err(errno) = result {
            console.complain(format_args!("cannot {what} {name:?}: {errno}"));
        }
    };
    for (kind, path, options) in MOUNTS {
        if !(keep_tmp && path == c"/tmp") {
            report("mount", path, mount(kind, path, options));
        }
    }
    for (target, path) in LINKS {
        report("link", path, unless_there(sys::symlink(target, path)));
    }
}

fn mount(kind: &CStr, path: &CStr, options: Option<&CStr>) -> sys::Result<()> {
    make_folder(path)?;
    sys::mount(kind, path, kind, 0, options)
}

pub fn make_folder(path: &CStr) -> sys::Result<()> {
    unless_there(sys::mkdir(path))
}

/// Asks `done` until it says yes, for about `millis`, at growing intervals. Returns its last answer.
pub fn retry(millis: u32, mut done: impl FnMut() -> bool) -> bool {
    let mut slept = 0;
    while !done() {
        if slept >= millis {
            return false;
        }
        let nap = 1 + slept / 16;
        sys::sleep_millis(nap);
        slept += nap;
    }
    true
}

fn unless_there(made: sys::Result<()>) -> sys::Result<()> {
    if made == Err(Errno(EEXIST)) { Ok(()) } else { made }
}
