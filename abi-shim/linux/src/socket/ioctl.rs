//! A socket's `ioctl`s, whose numbers do not say what their argument is.

use linux_raw_sys::ioctl::{SIOCGIFCONF, SIOCGIFNAME, SIOCSIFMAP};
use tessera_interfaces::sockets::{INTERFACE_REQUEST, SIOCOUTQNSD};

use super::{SOCKETS, Socket, caller};
use crate::Result;
use crate::user::UserPtr;

pub fn serve(socket: &Socket, command: u32, argument: u64) -> Result<()> {
    let argument = UserPtr::<u8>::new(argument);
    match command {
        SIOCGIFCONF => list_interfaces(argument.cast()),
        SIOCGIFNAME..=SIOCSIFMAP if command != SIOCOUTQNSD => {
            let (request, reply) = (argument.cast().read()?, argument.lend_mut(INTERFACE_REQUEST)?);
            SOCKETS.configure(command, &request, &caller()?, reply)
        }
        _ => argument.cast().write(&SOCKETS.measure(socket.id, command)?),
    }
}

/// The argument is a `struct ifconf`: a length and a buffer. With no buffer, it asks for the length.
fn list_interfaces(list: UserPtr<[u64; 2]>) -> Result<()> {
    let [len, buffer] = list.read()?;
    let (room, buffer) = ((len as i32).max(0) as usize, UserPtr::<u8>::new(buffer));
    let room = if buffer.is_null() { None } else { Some(room - room % INTERFACE_REQUEST) };
    let total = SOCKETS.list_interfaces(buffer.lend_mut(room.unwrap_or(0))?)?;
    list.cast().write(&(room.map_or(total, |room| room.min(total)) as u32))
}
