//! A socket's `ioctl`s, whose numbers do not say what their argument is.

use core::mem::MaybeUninit;

use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use tessera_interfaces::sockets::{INTERFACE_REQUEST, SIOCOUTQNSD};

use super::{SOCKETS, Socket, caller};
use crate::Result;
use crate::user::UserPtr;

pub fn serve(socket: &Socket, command: u32, argument: u64) -> Result<()> {
    let argument = UserPtr::<u8>::new(argument);
    if let Some(len) = table_record(socket.family, command) {
        return change_table(socket.family, command, &argument.read_vec(len)?);
    }
    match command {
        SIOCGIFCONF => list_interfaces(argument.cast()),
        SIOCGIFNAME..=SIOCSIFMAP if command != SIOCOUTQNSD => {
            let (request, reply) = (argument.cast().read()?, argument.lend_mut(INTERFACE_REQUEST)?);
            SOCKETS.configure(command, &request, &caller()?, reply)
        }
        _ => argument.cast().write(&SOCKETS.measure(socket.id, command)?),
    }
}

/// The size of the argument, for the commands that change a table.
fn table_record(family: u32, command: u32) -> Option<usize> {
    match (family, command) {
        // `struct rtentry`, `struct arpreq`, `struct in6_rtmsg` and `struct in6_ifreq`.
        (AF_INET, SIOCADDRT | SIOCDELRT) => Some(120),
        (AF_INET, SIOCSARP | SIOCDARP) => Some(68),
        (AF_INET6, SIOCADDRT | SIOCDELRT) => Some(80),
        (AF_INET6, SIOCSIFADDR | SIOCDIFADDR) => Some(24),
        _ => None,
    }
}

fn change_table(family: u32, command: u32, record: &[u8]) -> Result<()> {
    /// Where the longest of them, `struct rtentry`, points to its device's name.
    const DEVICE: usize = 88;
    let pointer = record.get(DEVICE..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default();
    let (device, mut name) =
        (UserPtr::<u8>::new(u64::from_ne_bytes(pointer)), [MaybeUninit::uninit(); 16]);
    let device = if device.is_null() { &[] } else { device.read_bounded(&mut name)? };
    SOCKETS.change_table(family, command, record, device, &caller()?)
}

/// The argument is a `struct ifconf`: a length and a buffer. With no buffer, it asks for the length.
fn list_interfaces(list: UserPtr<[u64; 2]>) -> Result<()> {
    let [len, buffer] = list.read()?;
    let (room, buffer) = ((len as i32).max(0) as usize, UserPtr::<u8>::new(buffer));
    let room = if buffer.is_null() { None } else { Some(room - room % INTERFACE_REQUEST) };
    let total = SOCKETS.list_interfaces(buffer.lend_mut(room.unwrap_or(0))?)?;
    list.cast().write(&(room.map_or(total, |room| room.min(total)) as u32))
}
