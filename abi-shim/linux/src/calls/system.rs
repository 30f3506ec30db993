//! Calls on the machine as a whole: its names, its size, its entropy and its power.

use linux_raw_sys::general::{
    GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM, LINUX_REBOOT_MAGIC1, LINUX_REBOOT_MAGIC2,
    LINUX_REBOOT_MAGIC2A, LINUX_REBOOT_MAGIC2B, LINUX_REBOOT_MAGIC2C,
};
use tessera_core::app;
use tessera_interfaces::memory::SystemUsage;
use tessera_interfaces::processes::{Census, Name};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, Lease, LeaseMut, random, time};
use zerocopy::{Immutable, IntoBytes};

use crate::task::Task;
use crate::timespec::NANOS_PER_SECOND;
use crate::user::{MAX_TRANSFER, UserPtr, only, require};
use crate::{MEMORY, PROCESSES, Result, arch};

/// The longest field of `struct utsname`, without its NUL.
const NAME_LEN: usize = 64;

/// `struct sysinfo`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct SystemInfo {
    uptime: u64,
    loads: [u64; 3],
    total: u64,
    free: u64,
    shared: u64,
    buffers: u64,
    swap: [u64; 2],
    threads: u16,
    padding: [u16; 3],
    high: [u64; 2],
    unit: u32,
    trailing: u32,
}

pub fn uname(_: &mut Task, into: UserPtr<[[u8; NAME_LEN + 1]; 6]>) -> Result<()> {
    let mut fields = [[0; NAME_LEN + 1]; 6];
    let [system, host, release, version, machine, domain] = &mut fields;
    for (field, text) in [
        (system, "Linux"),
        (release, tessera_interfaces::RELEASE),
        (version, tessera_interfaces::VERSION),
        (machine, arch::MACHINE),
    ] {
        field[..text.len()].copy_from_slice(text.as_bytes());
    }
    PROCESSES.name(Name::Host, LeaseMut::new(&mut host[..NAME_LEN]))?;
    PROCESSES.name(Name::Domain, LeaseMut::new(&mut domain[..NAME_LEN]))?;
    into.write(&fields)
}

pub fn sethostname(_: &mut Task, name: UserPtr<u8>, len: u32) -> Result<()> {
    PROCESSES.set_name(Name::Host, Lease::application(name.address(), len as usize))
}

pub fn setdomainname(_: &mut Task, name: UserPtr<u8>, len: u32) -> Result<()> {
    PROCESSES.set_name(Name::Domain, Lease::application(name.address(), len as usize))
}

pub fn sysinfo(_: &mut Task, into: UserPtr<SystemInfo>) -> Result<()> {
    let mut pages = SystemUsage::default();
    MEMORY.system_usage(&mut pages)?;
    let mut census = Census::default();
    PROCESSES.census(&mut census)?;
    into.write(&SystemInfo {
        uptime: time::now().0.div_ceil(NANOS_PER_SECOND),
        total: pages.total.saturating_mul(PAGE_SIZE as u64),
        free: pages.free.saturating_mul(PAGE_SIZE as u64),
        shared: (pages.cached + pages.shared).saturating_mul(PAGE_SIZE as u64),
        loads: census.loads,
        threads: census.threads as u16,
        unit: 1,
        ..SystemInfo::default()
    })
}

pub fn getrandom(_: &mut Task, into: UserPtr<u8>, len: usize, flags: u32) -> Result<usize> {
    /// Linux never cuts a request of this size short.
    const PIECE: usize = 256;
    only(flags, GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE)?;
    require(!flags & (GRND_RANDOM | GRND_INSECURE) != 0)?;
    let len = into.checked_len(len.min(MAX_TRANSFER))?;
    let (mut buffer, mut done) = ([0; PIECE], 0);
    while done < len && (done == 0 || !app::interrupted()) {
        let piece = &mut buffer[..PIECE.min(len - done)];
        random::fill(piece);
        let copied = app::write(into.at(done).address(), piece);
        done += copied;
        if copied < piece.len() {
            return if done == 0 { Err(Errno::EFAULT) } else { Ok(done) };
        }
        app::preemption_point();
    }
    Ok(done)
}

pub fn reboot(_: &mut Task, first: u32, second: u32, command: u32) -> Result<()> {
    let accepted =
        [LINUX_REBOOT_MAGIC2, LINUX_REBOOT_MAGIC2A, LINUX_REBOOT_MAGIC2B, LINUX_REBOOT_MAGIC2C];
    require(first == LINUX_REBOOT_MAGIC1 && accepted.contains(&second))?;
    PROCESSES.reboot(command)
}
