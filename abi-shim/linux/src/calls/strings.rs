//! Gathering a new program's path, arguments and environment.

use alloc::vec::Vec;
use core::mem::MaybeUninit;

use tessera_core::app;
use tessera_interfaces::processes::MAX_EXEC_STRINGS;
use tessera_runtime::Errno;

use crate::user::UserPtr;
use crate::{Result, room};

/// The longest argument, with its NUL: Linux's `MAX_ARG_STRLEN`.
const MAX_STRING: usize = 128 << 10;
const PIECE: usize = 1024;

/// A null-terminated array of strings' addresses.
pub type Strings = UserPtr<u64>;

fn append(strings: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    if strings.len() + bytes.len() > MAX_EXEC_STRINGS {
        return Err(Errno::E2BIG);
    }
    room::reserve(strings, bytes.len().max(PIECE))?;
    strings.extend_from_slice(bytes);
    Ok(())
}

fn append_terminated(strings: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    append(strings, bytes).and_then(|()| append(strings, b"\0"))
}

#[inline(never)]
fn append_string(strings: &mut Vec<u8>, string: UserPtr<u8>) -> Result<()> {
    let mut buffer = [const { MaybeUninit::uninit() }; PIECE];
    for start in (0..MAX_STRING).step_by(PIECE) {
        match string.at(start).read_string(&mut buffer) {
            Ok(last) => return append_terminated(strings, last),
            Err(Errno::ENAMETOOLONG) => {
                let mut piece = [0; PIECE];
                string.at(start).read_slice(&mut piece)?;
                // Another thread has shortened it meanwhile, and the count of strings must hold.
                if let Some(end) = piece.iter().position(|&byte| byte == 0) {
                    return append_terminated(strings, &piece[..end]);
                }
                append(strings, &piece)?;
            }
            Err(errno) => return Err(errno),
        }
    }
    Err(Errno::E2BIG)
}

/// Returns how many there were.
fn append_all(strings: &mut Vec<u8>, array: Strings) -> Result<u32> {
    let mut count = 0;
    while let Some(address @ 1..) = array.at(count).read_optional()? {
        append_string(strings, UserPtr::new(address))?;
        count += 1;
        app::preemption_point();
    }
    Ok(count as u32)
}

/// The strings as proc takes them, and how many are arguments.
pub fn gather(path: &[u8], arguments: Strings, environment: Strings) -> Result<(Vec<u8>, u32)> {
    let mut strings = Vec::new();
    append_terminated(&mut strings, path)?;
    let count = append_all(&mut strings, arguments)?;
    // Linux gives a program with no arguments an empty one.
    if count == 0 {
        append(&mut strings, b"\0")?;
    }
    append_all(&mut strings, environment)?;
    Ok((strings, count.max(1)))
}
