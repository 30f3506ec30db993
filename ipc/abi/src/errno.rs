//! The errors that services report, with Linux's numbers. The core never looks at them.

use core::fmt;

use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u16);

macro_rules! errnos {
    ($($name:ident = $value:literal,)*) => {
        impl Errno {
            $(pub const $name: Self = Self($value);)*

            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

errnos! {
    EPERM = 1, ENOENT = 2, ESRCH = 3, EINTR = 4, EIO = 5,
    ENXIO = 6, E2BIG = 7, ENOEXEC = 8, EBADF = 9, ECHILD = 10,
    EAGAIN = 11, ENOMEM = 12, EACCES = 13, EFAULT = 14, ENOTBLK = 15,
    EBUSY = 16, EEXIST = 17, EXDEV = 18, ENODEV = 19, ENOTDIR = 20,
    EISDIR = 21, EINVAL = 22, ENFILE = 23, EMFILE = 24, ENOTTY = 25,
    ETXTBSY = 26, EFBIG = 27, ENOSPC = 28, ESPIPE = 29, EROFS = 30,
    EMLINK = 31, EPIPE = 32, EDOM = 33, ERANGE = 34, EDEADLK = 35,
    ENAMETOOLONG = 36, ENOLCK = 37, ENOSYS = 38, ENOTEMPTY = 39, ELOOP = 40,
    ENOMSG = 42, EIDRM = 43, ECANCELED = 125,
    ENODATA = 61, EOVERFLOW = 75, EBADFD = 77, ELIBBAD = 80, ENOTSOCK = 88,
    EOPNOTSUPP = 95, EAFNOSUPPORT = 97, ETIMEDOUT = 110, ESTALE = 116,
    ETIME = 62, EDESTADDRREQ = 89, EMSGSIZE = 90, EPROTOTYPE = 91,
    ENOPROTOOPT = 92, EPROTONOSUPPORT = 93, ESOCKTNOSUPPORT = 94, EADDRINUSE = 98,
    EADDRNOTAVAIL = 99, ENETUNREACH = 101, ECONNABORTED = 103, ECONNRESET = 104,
    ENOBUFS = 105, EISCONN = 106, ENOTCONN = 107, ETOOMANYREFS = 109,
    ECONNREFUSED = 111, EALREADY = 114, EINPROGRESS = 115,
    EPROTO = 71, EBADMSG = 74, ENETDOWN = 100, ENETRESET = 102, EHOSTDOWN = 112,
    EHOSTUNREACH = 113, EUCLEAN = 117, EREMOTEIO = 121, EDQUOT = 122, ENOMEDIUM = 123,
}

impl Errno {
    /// The error behind a reply's status that is not 0.
    #[cold]
    pub fn from_status(status: u16) -> Self {
        if status < Error::Denied as u16 { Self(status) } else { Error::from_status(status).into() }
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::Denied => Self::EPERM,
            Error::Invalid => Self::EINVAL,
            Error::BadAddress => Self::EFAULT,
            Error::NoMemory => Self::ENOMEM,
            Error::Busy => Self::EBUSY,
            Error::Interrupted => Self::EINTR,
            Error::TimedOut => Self::ETIMEDOUT,
            Error::ServerDied => Self::EIO,
            Error::Deadlock => Self::EDEADLK,
        }
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "errno {}", self.0),
        }
    }
}
