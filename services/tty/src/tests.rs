//! Pseudo-terminals through the `Device` interface, with a proc that records its signals.

use std::sync::Mutex as StdMutex;
use tessera_interfaces::readiness::{ListId, PollEvents};

use linux_raw_sys::general::{SIGCONT, SIGHUP, SIGINT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, VMIN};
use linux_raw_sys::ioctl::*;
use tessera_interfaces::Pid;
use tessera_interfaces::device::{Device, DeviceHandle, Node};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_interfaces::jobs::{Caller, Recipient, Terminals};
use tessera_interfaces::signals::SignalInfo;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::IntoBytes;

use super::*;
use crate::termios::Termios;

const SHELL: u32 = 10;
const JOB: u32 = 11;
const ORPHAN: u32 = 12;

/// Every process leads a group of its own in the shell's session.
#[derive(Default)]
struct Proc {
    caller: StdMutex<Caller>,
    signals: StdMutex<Vec<(u32, u32)>>,
}

impl Jobs for Proc {
    fn caller(&self, caller: &mut Caller) -> Result<()> {
        *caller = *self.caller.lock().unwrap();
        Ok(())
    }

    fn signal_group(&self, group: Pid, signal: u32) -> Result<()> {
        self.signal_process(group, signal)
    }

    fn signal_process(&self, process: Pid, signal: u32) -> Result<()> {
        self.signals.lock().unwrap().push((process.0, signal));
        Ok(())
    }

    fn signal_owner(&self, _: &Recipient, _: &SignalInfo) -> Result<()> {
        Err(Errno::ESRCH)
    }

    fn session_of(&self, _: Pid) -> Result<Pid> {
        Ok(Pid(SHELL))
    }

    fn is_orphaned(&self, group: Pid) -> Result<bool> {
        Ok(group.0 == ORPHAN)
    }
}

impl Proc {
    fn run(&self, id: u32, deaf_to: u64) {
        *self.caller.lock().unwrap() = Caller {
            process: Pid(id),
            group: Pid(id),
            session: Pid(SHELL),
            euid: 0,
            capabilities: tessera_interfaces::capabilities::CapabilitySet::ALL,
            deaf_to,
        };
    }

    fn signals(&self) -> Vec<(u32, u32)> {
        std::mem::take(&mut self.signals.lock().unwrap())
    }
}

fn open(tty: &Tty, major: u32, minor: u32) -> Result<DeviceHandle> {
    tty.open(DeviceNumber { major, minor }, OpenFlags::READ_WRITE)
}

fn set(tty: &Tty, handle: DeviceHandle, command: u32, input: &[u8]) -> Result<u64> {
    tty.ioctl(handle, command, 0, Lease::new(input), LeaseMut::new(&mut []))
}

fn read(tty: &Tty, handle: DeviceHandle, nonblocking: bool) -> Result<Vec<u8>> {
    let mut bytes = [0; 3000];
    tty.read(handle, LeaseMut::new(&mut bytes), nonblocking).map(|len| bytes[..len].to_vec())
}

fn write(tty: &Tty, handle: DeviceHandle, bytes: &[u8]) -> Result<usize> {
    tty.write(handle, Lease::new(bytes), false)
}

/// The master and slave of a terminal that the shell controls.
fn pty() -> (Tty, &'static Proc, DeviceHandle, DeviceHandle) {
    let proc: &Proc = Box::leak(Box::default());
    let tty = Tty { jobs: Peer::<dyn Jobs>::fixed(proc), ..Tty::new() };
    tty.table.lock().create(0).unwrap();
    proc.run(SHELL, 0);
    let master = open(&tty, 5, 2).unwrap();
    assert_eq!((open(&tty, 136, 0), open(&tty, 5, 0)), (Err(Errno::EIO), Err(Errno::ENXIO)));
    set(&tty, master, TIOCSPTLCK, &[0; 4]).unwrap();
    let slave = open(&tty, 136, 0).unwrap();
    (tty, proc, master, slave)
}

#[test]
fn keys_signal_the_foreground_group() {
    let (tty, proc, master, slave) = pty();
    assert_eq!(open(&tty, 5, 0), Ok(slave));
    set(&tty, slave, TIOCSPGRP, JOB.as_bytes()).unwrap();
    write(&tty, master, b"\x03\x1a").unwrap();
    set(&tty, master, TIOCSWINSZ, &[1; 8]).unwrap();
    set(&tty, master, TIOCSWINSZ, &[1; 8]).unwrap();
    assert_eq!(proc.signals(), [(JOB, SIGINT), (JOB, SIGTSTP), (JOB, SIGWINCH)]);
}

#[test]
fn the_background_is_stopped_or_refused() {
    let (tty, proc, _, slave) = pty();
    proc.run(JOB, 0);
    assert_eq!((read(&tty, slave, true), write(&tty, slave, b"x")), (Err(Errno::EINTR), Ok(1)));
    assert_eq!(set(&tty, slave, TIOCSPGRP, JOB.as_bytes()), Err(Errno::EINTR));
    assert_eq!(proc.signals(), [(JOB, SIGTTIN), (JOB, SIGTTOU)]);
    proc.run(ORPHAN, 0);
    assert_eq!(read(&tty, slave, true), Err(Errno::EIO));
    proc.run(JOB, u64::MAX);
    assert_eq!(read(&tty, slave, true), Err(Errno::EIO));
    assert_eq!(set(&tty, slave, TIOCSPGRP, JOB.as_bytes()), Ok(0));
    assert_eq!(read(&tty, slave, true), Err(Errno::EAGAIN));
}

#[test]
fn the_master_reads_what_is_left_after_the_slave_closes() {
    let (tty, _, master, slave) = pty();
    write(&tty, slave, b"bye\n").unwrap();
    tty.close(slave).unwrap();
    assert!(
        tty.watch(master, ListId::NONE, true).unwrap().contains(PollEvents::IN | PollEvents::HUP)
    );
    assert_eq!(read(&tty, master, false).unwrap(), b"bye\r\n");
    assert_eq!(read(&tty, master, false), Err(Errno::EIO));
}

#[test]
fn closing_the_master_hangs_up() {
    let (tty, proc, master, slave) = pty();
    set(&tty, slave, TIOCSPGRP, JOB.as_bytes()).unwrap();
    let nodes = || tty.nodes(3, &mut [Node::default(); 2]);
    assert_eq!((nodes(), tty.close(master), nodes()), (Ok(1), Ok(()), Ok(0)));
    assert_eq!((read(&tty, slave, false), write(&tty, slave, b"x")), (Ok(vec![]), Err(Errno::EIO)));
    tty.session_ended(Pid(SHELL)).unwrap();
    assert_eq!(proc.signals(), [(SHELL, SIGHUP), (SHELL, SIGCONT), (JOB, SIGHUP), (JOB, SIGCONT)]);
    tty.close(slave).unwrap();
    open(&tty, 5, 2).unwrap();
    assert_eq!(tty.close(master), Err(Errno::EBADF));
}

#[test]
fn raw_mode_loses_nothing_in_either_direction() {
    let (tty, _, master, slave) = pty();
    let mut raw = Termios { input: 0, output: 0, local: 0, ..Termios::default() };
    assert_eq!(set(&tty, slave, TCSETS, &raw.as_bytes()[1..]), Err(Errno::EFAULT));
    set(&tty, slave, TCSETS, raw.as_bytes()).unwrap();
    let sent: Vec<_> = (0..200_000u32).map(|n| (n ^ n >> 8) as u8).collect();
    for (from, to) in [(master, slave), (slave, master)] {
        std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(write(&tty, from, &sent), Ok(sent.len())));
            let mut received = Vec::new();
            while received.len() < sent.len() {
                received.extend(read(&tty, to, false).unwrap());
            }
            assert!(received == sent);
        });
    }
    raw.characters[VMIN as usize] = 0;
    set(&tty, slave, TCSETS, raw.as_bytes()).unwrap();
    assert_eq!(read(&tty, slave, false), Ok(vec![]));
}
