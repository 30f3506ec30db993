//! What goes wrong: a number for the program, and a reason for the log.

use core::fmt;

use tessera_abi::Errno;

pub type Result<T, E = Error> = core::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub errno: Errno,
    /// Empty if the number says it all.
    pub reason: &'static str,
}

impl Error {
    pub const fn new(errno: Errno, reason: &'static str) -> Self {
        Self { errno, reason }
    }

    /// What is on the disk makes no sense.
    pub const fn corrupt(reason: &'static str) -> Self {
        Self::new(Errno::EUCLEAN, reason)
    }

    /// What is on the disk does not match its checksum.
    pub const fn checksum(reason: &'static str) -> Self {
        Self::new(Errno::EBADMSG, reason)
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::new(errno, "")
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        error.errno
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            "" => write!(f, "{:?}", self.errno),
            reason => write!(f, "{reason} ({:?})", self.errno),
        }
    }
}

impl core::error::Error for Error {}
