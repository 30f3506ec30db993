//! The options that are one integer, each with its default and the values that it takes.

use linux_raw_sys::net::*;

/// `UDP_CORK`, `UDPLITE_SEND_CSCOV` and `UDPLITE_RECV_CSCOV`.
const UDP_CORK: u32 = 1;
const SEND_COVERAGE: u32 = 10;
const RECEIVE_COVERAGE: u32 = 11;

pub const DEFAULT_HOPS: i32 = 64;
/// Linux's default for `net.core.wmem_max` and its three relatives.
pub const BUFFER_SIZE: i32 = 212_992;

#[derive(Clone, Copy)]
pub enum Rule {
    Flag,
    Any,
    /// Anything else gives `EINVAL`.
    Between(i32, i32),
    /// From this to 255, or -1 for the default.
    Byte(i32),
    /// A buffer's size, which is doubled, and at least this.
    Buffer(i32),
    /// It has code of its own.
    Special,
}

pub struct Row {
    pub option: Opt,
    pub level: u32,
    pub name: u32,
    pub default: i32,
    pub rule: Rule,
}

macro_rules! options {
    ($($level:ident { $($option:ident: $name:ident = $default:expr, $rule:expr;)* })*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Opt { $($($option,)*)* }

        /// In the order of [`Opt`].
        pub const ROWS: &[Row] = {
            use Rule::*;
            &[$($(Row {
                option: Opt::$option,
                level: $level,
                name: $name,
                default: $default,
                rule: $rule,
            },)*)*]
        };
    };
}

options! {
    SOL_SOCKET {
        SendBuffer: SO_SNDBUF = BUFFER_SIZE, Buffer(4608);
        ReceiveBuffer: SO_RCVBUF = BUFFER_SIZE, Buffer(2304);
        BufferLocks: SO_BUF_LOCK = 0, Between(0, 3);
        LowWater: SO_RCVLOWAT = 1, Special;
        PassCredentials: SO_PASSCRED = 0, Flag;
        UrgentInline: SO_OOBINLINE = 0, Flag;
        ReuseAddress: SO_REUSEADDR = 0, Flag;
        ReusePort: SO_REUSEPORT = 0, Flag;
        Broadcast: SO_BROADCAST = 0, Flag;
        Timestamp: SO_TIMESTAMP_OLD = 0, Special;
        TimestampNanos: SO_TIMESTAMPNS_OLD = 0, Special;
        Device: SO_BINDTOIFINDEX = 0, Special;
        KeepAlive: SO_KEEPALIVE = 0, Flag;
        DontRoute: SO_DONTROUTE = 0, Flag;
        NoChecksum: SO_NO_CHECK = 0, Flag;
        Debug: SO_DEBUG = 0, Flag;
        Priority: SO_PRIORITY = 0, Any;
        Mark: SO_MARK = 0, Any;
    }
    SOL_IP {
        Service: IP_TOS = 0, Special;
        TimeToLive: IP_TTL = DEFAULT_HOPS, Byte(1);
        WantPacketInfo: IP_PKTINFO = 0, Flag;
        WantTimeToLive: IP_RECVTTL = 0, Flag;
        WantService: IP_RECVTOS = 0, Flag;
        WantTarget: IP_RECVORIGDSTADDR = 0, Flag;
        WantErrors: IP_RECVERR = 0, Flag;
        FreeBind: IP_FREEBIND = 0, Flag;
        BindWithoutPort: IP_BIND_ADDRESS_NO_PORT = 0, Flag;
        DiscoverMtu: IP_MTU_DISCOVER = 1, Between(0, 5);
        MulticastTimeToLive: IP_MULTICAST_TTL = 1, Byte(0);
        MulticastLoop: IP_MULTICAST_LOOP = 1, Flag;
        WholePackets: IP_HDRINCL = 0, Flag;
        WantOptions: IP_RETOPTS = 0, Flag;
        MulticastAll: IP_MULTICAST_ALL = 1, Between(0, 1);
    }
    SOL_IPV6 {
        V6Only: IPV6_V6ONLY = 0, Flag;
        Hops: IPV6_UNICAST_HOPS = DEFAULT_HOPS, Byte(0);
        TrafficClass: IPV6_TCLASS = 0, Byte(0);
        WantPacketInfo6: IPV6_RECVPKTINFO = 0, Flag;
        WantHops: IPV6_RECVHOPLIMIT = 0, Flag;
        WantTrafficClass: IPV6_RECVTCLASS = 0, Flag;
        WantTarget6: IPV6_RECVORIGDSTADDR = 0, Flag;
        WantErrors6: IPV6_RECVERR = 0, Flag;
        WantHopOptions: IPV6_RECVHOPOPTS = 0, Flag;
        WantTargetOptions: IPV6_RECVDSTOPTS = 0, Flag;
        WantRoutingHeader: IPV6_RECVRTHDR = 0, Flag;
        WantPathMtu: IPV6_RECVPATHMTU = 0, Flag;
        DontFragment: IPV6_DONTFRAG = 0, Flag;
        FreeBind6: IPV6_FREEBIND = 0, Flag;
        DiscoverMtu6: IPV6_MTU_DISCOVER = 1, Between(0, 5);
        MulticastHops: IPV6_MULTICAST_HOPS = 1, Byte(0);
        MulticastLoop6: IPV6_MULTICAST_LOOP = 1, Between(0, 1);
        WantOldHops: IPV6_2292HOPLIMIT = 0, Flag;
        MulticastAll6: IPV6_MULTICAST_ALL = 1, Flag;
    }
    SOL_TCP {
        NoDelay: TCP_NODELAY = 0, Flag;
        Cork: TCP_CORK = 0, Flag;
        QuickAck: TCP_QUICKACK = 1, Flag;
        MaxSegment: TCP_MAXSEG = 0, Special;
        KeepIdle: TCP_KEEPIDLE = 7200, Between(1, 32767);
        KeepInterval: TCP_KEEPINTVL = 75, Between(1, 32767);
        KeepCount: TCP_KEEPCNT = 9, Between(1, 127);
        SynCount: TCP_SYNCNT = 6, Between(1, 127);
        FinTimeout: TCP_LINGER2 = 60, Any;
        DeferAccept: TCP_DEFER_ACCEPT = 0, Any;
        WindowClamp: TCP_WINDOW_CLAMP = 0, Any;
        UserTimeout: TCP_USER_TIMEOUT = 0, Between(0, i32::MAX);
        UnsentLowWater: TCP_NOTSENT_LOWAT = 0, Any;
        Congestion: TCP_CONGESTION = 0, Special;
        FastOpen: TCP_FASTOPEN = 0, Between(0, i32::MAX);
    }
    SOL_RAW {
        ChecksumOffset: IPV6_CHECKSUM = -1, Special;
    }
    SOL_UDP {
        UdpCork: UDP_CORK = 0, Flag;
        SendCoverage: SEND_COVERAGE = 0, Special;
        ReceiveCoverage: RECEIVE_COVERAGE = 0, Special;
    }
}
