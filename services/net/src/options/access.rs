//! `getsockopt` and `setsockopt`.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general::{CAP_NET_ADMIN, CAP_NET_RAW};
use linux_raw_sys::net::*;
use tessera_interfaces::Result;
use tessera_interfaces::sockets::{Caller, Credentials, MAX_MESSAGE, Whose};
use tessera_runtime::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::Options;
use super::table::{BUFFER_SIZE, Opt, ROWS, Row, Rule};
use crate::base::{Base, Class};
use crate::socket::Socket;
use crate::tcp::Algorithm;
use crate::{Net, inet, ip};

const MICROS_PER_SECOND: u64 = 1_000_000;
/// `TCP_CA_NAME_MAX`.
const CONGESTION_NAME: usize = 16;

/// An option's bytes.
pub type Value = Vec<u8>;

pub fn integer(value: u32) -> Value {
    value.to_ne_bytes().into()
}

pub fn decode<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_prefix(value).map(|(value, _)| value).map_err(|_| Errno::EINVAL)
}

fn require(holds: bool, otherwise: Errno) -> Result<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// The level as the table has it, if the socket has that level.
fn own_level(class: Class, level: u32) -> Option<u32> {
    let inet = matches!(class.family, AF_INET | AF_INET6);
    match level {
        SOL_SOCKET => true,
        SOL_IP => inet,
        SOL_IPV6 => class.family == AF_INET6,
        SOL_TCP => class.is_tcp(),
        SOL_UDP | SOL_UDPLITE => {
            inet && class.kind == SOCK_DGRAM && matches!(class.protocol, SOL_UDP | SOL_UDPLITE)
        }
        _ => false,
    }
    .then_some(if level == SOL_UDPLITE { SOL_UDP } else { level })
}

fn find(level: u32, name: u32) -> Result<&'static Row> {
    ROWS.iter().find(|row| (row.level, row.name) == (level, name)).ok_or(Errno::ENOPROTOOPT)
}

fn timeout(options: &Options, name: u32) -> Option<&AtomicU64> {
    match name {
        SO_RCVTIMEO_OLD | SO_RCVTIMEO_NEW => Some(&options.receive_timeout),
        SO_SNDTIMEO_OLD | SO_SNDTIMEO_NEW => Some(&options.send_timeout),
        _ => None,
    }
}

pub fn get(net: &Net, socket: &dyn Socket, level: u32, name: u32) -> Result<Value> {
    let Base { class, options, .. } = socket.base();
    if let Some(fact) = socket.fact(level, name) {
        return fact;
    }
    let level = own_level(*class, level).ok_or(match class.family {
        AF_UNIX | AF_INET => Errno::EOPNOTSUPP,
        _ => Errno::ENOPROTOOPT,
    })?;
    if let (SOL_SOCKET, Some(timeout)) = (level, timeout(options, name)) {
        let micros = timeout.load(Relaxed) / 1000;
        return Ok([micros / MICROS_PER_SECOND, micros % MICROS_PER_SECOND].as_bytes().into());
    }
    Ok(match (level, name) {
        (SOL_SOCKET, SO_DOMAIN) => integer(class.family),
        (SOL_SOCKET, SO_TYPE) => integer(class.kind),
        (SOL_SOCKET, SO_PROTOCOL) => integer(class.protocol),
        (SOL_SOCKET, SO_ACCEPTCONN) => integer(0),
        (SOL_SOCKET, SO_SNDLOWAT) => integer(1),
        (SOL_SOCKET, SO_ERROR) => {
            let error = socket.base().take_error().inspect_err(|_| socket.refresh());
            integer(error.err().map_or(0, |errno| errno.0.into()))
        }
        (SOL_SOCKET, SO_LINGER) => {
            options.linger.each_ref().map(|field| field.load(Relaxed)).as_bytes().into()
        }
        (SOL_SOCKET, SO_PEERCRED) => Credentials { pid: 0, uid: !0, gid: !0 }.as_bytes().into(),
        (SOL_SOCKET, SO_PEERNAME) => socket.name(Whose::LastPeer)?.bytes().into(),
        (SOL_SOCKET, SO_BINDTODEVICE) if options.has(Opt::Device) => {
            net.ip.interface(options.get(Opt::Device) as u32)?.name().with_nul().into()
        }
        (SOL_SOCKET, SO_BINDTODEVICE) | (SOL_IP, IP_OPTIONS) => Value::new(),
        (SOL_TCP, TCP_CONGESTION) => {
            let mut name = Value::from(Algorithm::ALL[options.size(Opt::Congestion)].1);
            name.resize(CONGESTION_NAME, 0);
            name
        }
        (SOL_IP, IP_MTU) | (SOL_IPV6, IPV6_MTU) => integer(path_mtu(net, socket)?),
        _ => integer(options.get(find(level, name)?.option) as u32),
    })
}

fn path_mtu(net: &Net, socket: &dyn Socket) -> Result<u32> {
    let end = |whose| inet::address::decode(socket.base().class.family, &socket.name(whose)?);
    let (peer, own) = (end(Whose::Peer)?, end(Whose::Own)?);
    let route = net.route(socket.base(), own.ip(), peer).map_err(|_| Errno::ENOTCONN)?;
    let local = net.ip.interface(ip::LOOPBACK)?.mtu();
    let mtu = route.path.map_or(local, |path| path.mtu.into());
    Ok(if peer.is_ipv4() { mtu.min(u16::MAX.into()) } else { mtu })
}

pub fn set(
    net: &Net,
    socket: &dyn Socket,
    level: u32,
    name: u32,
    value: &[u8],
    by: &Caller,
) -> Result<()> {
    let Base { class, options, .. } = socket.base();
    if let Some(outcome) = socket.choose(net, level, name, value) {
        return outcome;
    }
    let unknown = if class.family == AF_UNIX { Errno::EOPNOTSUPP } else { Errno::ENOPROTOOPT };
    let level = own_level(*class, level).ok_or(unknown)?;
    if let (SOL_SOCKET, Some(timeout)) = (level, timeout(options, name)) {
        return decode_timeout(value).map(|nanos| timeout.store(nanos, Relaxed));
    }
    match (level, name, value) {
        (SOL_SOCKET, SO_LINGER, _) => {
            let [on, seconds] = decode::<[i32; 2]>(value)?;
            if on != 0 {
                options.linger[1].store(seconds, Relaxed);
            }
            options.linger[0].store((on != 0).into(), Relaxed);
        }
        (SOL_SOCKET, SO_BINDTODEVICE | SO_BINDTOIFINDEX, _) => {
            let index = match value {
                _ if name == SO_BINDTOIFINDEX => decode(value)?,
                [] | [0, ..] => 0,
                _ => net.ip.named(ip::Name::new(value))?.index as i32,
            };
            // Whoever was given a bound socket cannot free it.
            require(!options.has(Opt::Device) || by.is_capable(CAP_NET_RAW), Errno::EPERM)?;
            require(index >= 0, Errno::EINVAL)?;
            options.store(Opt::Device, index);
            socket.configure(Opt::Device);
        }
        (SOL_SOCKET, SO_SNDBUFFORCE | SO_RCVBUFFORCE, _) => {
            require(by.is_capable(CAP_NET_ADMIN), Errno::EPERM)?;
            let row = find(level, if name == SO_SNDBUFFORCE { SO_SNDBUF } else { SO_RCVBUF })?;
            set_integer(socket, row, decode::<i32>(value)?.max(0), MAX_MESSAGE as u32 / 2)?;
        }
        (SOL_IP, IP_OPTIONS, []) => {}
        (SOL_TCP, TCP_CONGESTION, [_, ..]) => {
            let wanted = value.split(|&byte| byte == 0).next();
            let known = Algorithm::ALL.iter().position(|(_, name)| wanted == Some(name.as_bytes()));
            options.store(Opt::Congestion, known.ok_or(Errno::ENOENT)? as i32);
            socket.configure(Opt::Congestion);
        }
        _ => {
            // IPv4's options may be given as one byte.
            let value = match (level, value) {
                (SOL_IP, [] | [_] | [_, _] | [_, _, _]) => value.first().map_or(0, |&b| b.into()),
                _ => decode(value)?,
            };
            let row = find(level, name)?;
            permit(socket, row.option, value, by)?;
            set_integer(socket, row, value, BUFFER_SIZE as u32)?;
        }
    }
    Ok(())
}

fn decode_timeout(value: &[u8]) -> Result<u64> {
    let [seconds, micros] = decode::<[i64; 2]>(value)?;
    require((micros as u64) < MICROS_PER_SECOND, Errno::EDOM)?;
    // A negative time is over at once, and one too long to count never is.
    let Ok(seconds) = u64::try_from(seconds) else { return Ok(1) };
    let nanos = seconds.checked_mul(MICROS_PER_SECOND * 1000);
    Ok(nanos.and_then(|nanos| nanos.checked_add(micros as u64 * 1000)).unwrap_or(0))
}

/// Refuses a change that the caller may not make, or that the socket's state does not allow.
fn permit(socket: &dyn Socket, option: Opt, value: i32, by: &Caller) -> Result<()> {
    let class = socket.base().class;
    let privileged = by.is_capable(CAP_NET_ADMIN) || by.is_capable(CAP_NET_RAW);
    match option {
        Opt::Debug => require(value == 0 || by.is_capable(CAP_NET_ADMIN), Errno::EACCES),
        Opt::Priority => require((0..=6).contains(&value) || privileged, Errno::EPERM),
        Opt::Mark => require(privileged, Errno::EPERM),
        Opt::ReusePort => {
            require(value == 0 || matches!(class.family, AF_INET | AF_INET6), Errno::EOPNOTSUPP)
        }
        Opt::V6Only => {
            let own = inet::address::decode(AF_INET6, &socket.name(Whose::Own)?)?;
            require(own.port() == 0, Errno::EINVAL)
        }
        Opt::WholePackets => require(class.kind == SOCK_RAW, Errno::ENOPROTOOPT),
        Opt::SendCoverage | Opt::ReceiveCoverage => {
            require(class.protocol == SOL_UDPLITE, Errno::ENOPROTOOPT)
        }
        _ => Ok(()),
    }
}

fn set_integer(socket: &dyn Socket, row: &Row, value: i32, max_buffer: u32) -> Result<()> {
    let options = &socket.base().options;
    let between = |low, high| require((low..=high).contains(&value), Errno::EINVAL).map(|()| value);
    let value = match (row.rule, row.option) {
        (Rule::Flag, _) => (value != 0).into(),
        (Rule::Any, _) => value,
        (Rule::Between(low, high), _) => between(low, high)?,
        (Rule::Byte(_), _) if value == -1 => row.default,
        (Rule::Byte(low), _) => between(low, u8::MAX.into())?,
        (Rule::Buffer(least), option) => {
            let lock = if option == Opt::SendBuffer { SOCK_SNDBUF_LOCK } else { SOCK_RCVBUF_LOCK };
            options.store(Opt::BufferLocks, options.get(Opt::BufferLocks) | lock as i32);
            ((value as u32).min(max_buffer) as i32 * 2).max(least)
        }
        (_, Opt::LowWater) => (value as u32).clamp(1, i32::MAX as u32) as i32,
        (_, Opt::Timestamp | Opt::TimestampNanos) => {
            options.store(Opt::Timestamp, 0);
            options.store(Opt::TimestampNanos, 0);
            (value != 0).into()
        }
        // TCP keeps the two bits for congestion notices to itself.
        (_, Opt::Service) => value & if socket.base().class.is_tcp() { 0xfc } else { 0xff },
        (_, Opt::MaxSegment) if value == 0 => row.default,
        (_, Opt::MaxSegment) => between(88, 32767)?,
        // A checksum's coverage takes in at least the header, and 0 means everything.
        _ if value == 0 => 0,
        _ => value.clamp(8, u16::MAX.into()),
    };
    options.store(row.option, value);
    if matches!(
        row.option,
        Opt::SendBuffer | Opt::ReceiveBuffer | Opt::LowWater | Opt::UrgentInline
    ) {
        socket.refresh();
    }
    socket.configure(row.option);
    Ok(())
}
