//! The file that tells the launcher what to run.

use core::ffi::CStr;

use crate::parts::{part, sized};
use crate::{Address, Daemon};

/// The most bytes in an encoded request.
pub const MAX_REQUEST: usize = 1 << 20;
/// The most arguments and environment variables, together.
pub const MAX_STRINGS: usize = 1 << 15;

/// It never occurs in UTF-8.
pub const PROGRAM_END: u8 = 0xff;

/// In place of a disk's name, it is followed by the UUID of a file system, as 32 hexadecimal digits.
pub const UUID_PREFIX: &str = "UUID=";

/// What the command's standard streams are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streams {
    /// The console itself, unframed: there is no host.
    Console,
    /// Three pipes to the host.
    Pipes,
    /// Likewise, but input is at its end from the start. The host sends nothing, so that runs under
    /// `--icount` repeat exactly.
    OutputOnly,
    /// A pseudo-terminal, relayed to the host.
    Terminal(WindowSize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

impl Default for WindowSize {
    fn default() -> Self {
        Self { rows: 24, columns: 80 }
    }
}

impl WindowSize {
    pub fn to_bytes(self) -> [u8; 4] {
        let ([a, b], [c, d]) = (self.rows.to_le_bytes(), self.columns.to_le_bytes());
        [a, b, c, d]
    }

    pub fn from_bytes([a, b, c, d]: [u8; 4]) -> Self {
        Self { rows: u16::from_le_bytes([a, b]), columns: u16::from_le_bytes([c, d]) }
    }
}

/// How `eth0` gets its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// There is no link, or nothing drives it.
    None,
    /// The kernel asks a DHCP server.
    Leased,
    /// The launcher gives it the one that QEMU's server would.
    Fixed,
    /// Likewise, with a default route.
    Routed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    pub streams: Streams,
    /// The root brings files in `/tmp`, which a new file system there would hide.
    pub keep_tmp: bool,
    pub link: Link,
    /// The name in `/dev` of the disk to mount on `/data`.
    pub data: Option<&'a str>,
    /// Likewise of the disk that is to become the root.
    pub root: Option<&'a str>,
    /// What to start before the command: lists like `arguments`, each ending with [`PROGRAM_END`].
    pub programs: &'a [u8],
    /// Encoded, one after another.
    pub daemons: &'a [u8],
    pub addresses: &'a [u8],
    /// The arguments, each ending with a NUL byte. With none, the machine runs until it is told to stop.
    pub arguments: &'a [u8],
    /// The `NAME=VALUE` pairs, each ending with a NUL byte.
    pub environment: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn encode(&self) -> impl Iterator<Item = u8> {
        let (streams, size) = match self.streams {
            Streams::Console => (0, [0; 4]),
            Streams::Pipes => (1, [0; 4]),
            Streams::OutputOnly => (2, [0; 4]),
            Streams::Terminal(size) => (3, size.to_bytes()),
        };
        let header = [streams, self.keep_tmp.into(), self.link as u8].into_iter().chain(size);
        let [data, root] = [self.data, self.root].map(|name| name.unwrap_or_default().as_bytes());
        let parts = [
            data,
            root,
            self.programs,
            self.daemons,
            self.addresses,
            self.arguments,
            self.environment,
        ];
        header.chain(parts.into_iter().flat_map(sized))
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&[streams, keep_tmp, link], bytes) = bytes.split_first_chunk()?;
        let (&size, mut bytes) = bytes.split_first_chunk()?;
        let mut part = || part(&mut bytes);
        let name = |part| str::from_utf8(part).ok().filter(|name| !name.is_empty());
        let terminal = Streams::Terminal(WindowSize::from_bytes(size));
        let all = [Streams::Console, Streams::Pipes, Streams::OutputOnly, terminal];
        Some(Self {
            streams: *all.get(streams as usize)?,
            keep_tmp: keep_tmp != 0,
            link: *[Link::None, Link::Leased, Link::Fixed, Link::Routed].get(link as usize)?,
            data: name(part()?),
            root: name(part()?),
            programs: part()?,
            daemons: part()?,
            addresses: part()?,
            arguments: part()?,
            environment: part()?,
        })
    }

    /// A request for each of the programs, with no environment.
    pub fn programs(&self) -> impl Iterator<Item = Self> {
        let lists =
            self.programs.split(|&byte| byte == PROGRAM_END).filter(|list| !list.is_empty());
        lists.map(|arguments| Self { arguments, environment: &[], programs: &[], ..*self })
    }

    pub fn daemons(&self) -> impl Iterator<Item = Daemon<'a>> + use<'a> {
        let mut rest = self.daemons;
        core::iter::from_fn(move || Daemon::decode(&mut rest))
    }

    pub fn addresses(&self) -> impl Iterator<Item = Address<'a>> + use<'a> {
        let mut rest = self.addresses;
        core::iter::from_fn(move || Address::decode(&mut rest))
    }

    pub fn arguments(&self) -> impl Iterator<Item = &'a CStr> + use<'a> {
        strings(self.arguments)
    }

    pub fn environment(&self) -> impl Iterator<Item = &'a CStr> + use<'a> {
        strings(self.environment)
    }
}

fn strings(list: &[u8]) -> impl Iterator<Item = &CStr> {
    list.split_inclusive(|&byte| byte == 0).filter_map(|s| CStr::from_bytes_with_nul(s).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_arrives_whole_with_its_empty_arguments() {
        let terminal = Streams::Terminal(WindowSize { rows: 300, columns: 7 });
        for streams in [Streams::Console, Streams::Pipes, Streams::OutputOnly, terminal] {
            let sent = Request {
                streams,
                keep_tmp: true,
                link: Link::Routed,
                data: Some("vda"),
                root: None,
                programs: b"/a\0\0\xff/b\0\xff",
                daemons: b"d",
                addresses: b"",
                arguments: b"echo\0\0\xff\0",
                environment: b"A=\0",
            };
            let bytes: Vec<u8> = sent.encode().collect();
            let got = Request::decode(&bytes).unwrap();
            assert_eq!(got, sent);
            assert_eq!(got.arguments().collect::<Vec<_>>(), [c"echo", c"", c"\xff"]);
            assert_eq!(got.environment().collect::<Vec<_>>(), [c"A="]);
            assert_eq!(got.programs().map(|it| it.arguments().count()).collect::<Vec<_>>(), [2, 1]);
            assert_eq!(Request::decode(&bytes[..12]), None);
        }
    }
}
