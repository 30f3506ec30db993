//! `/proc/net`, `/proc/sys/net` and `/sys/class/net`, whose contents are net's.

use linux_raw_sys::net::net_device_flags::{IFF_LOWER_UP, IFF_RUNNING, IFF_UP};
use tessera_interfaces::Result;
use tessera_interfaces::network_info::{InterfaceFacts, Setting, Table};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::transfer::room_for;
use tessera_runtime::{Errno, LeaseMut, budget};

use crate::Fs;
use crate::copy::unpadded;
use crate::generated::{Text, number};
use crate::synthetic::{Family, Item, Owner};

macro_rules! tables {
    ($($name:literal: $table:ident,)*) => {
        &[$(Item::file($name, |fs, _, text| table(fs, Table::$table, text)),)*]
    };
}

macro_rules! switch {
    ($name:literal, $which:ident) => {
        Item::setting(
            $name,
            |fs, _, text| writeln!(text, "{}", fs.network.setting(Setting::$which)?),
            |fs, _, written| fs.network.tune(Setting::$which, number(written)?),
        )
    };
}

macro_rules! facts {
    ($facts:ident, $($name:literal: $value:expr,)*) => {
        &[$(Item::file($name, |fs, [index, ..], text| {
            let $facts = facts(fs, index)?;
            writeln!(text, "{}", $value)
        }),)*]
    };
}

pub static TABLES: &[Item] = tables! {
    "arp": Arp,
    "dev": Devices,
    "if_inet6": Addresses6,
    "ipv6_route": Routes6,
    "pnp": Lease,
    "raw": Raw,
    "raw6": Raw6,
    "route": Routes,
    "tcp": Tcp,
    "tcp6": Tcp6,
    "udp": Udp,
    "udp6": Udp6,
    "unix": Unix,
};

pub static SETTINGS: &[Item] = &[
    Item::directory(
        "ipv4",
        &[
            Item::directory(
                "conf",
                &[Item::directory("all", &[switch!("forwarding", Forwarding)])],
            ),
            switch!("ip_forward", Forwarding),
            switch!("masquerade", Masquerade),
            switch!("masquerade_flows", Flows),
            Item::setting("ping_group_range", echo_groups, set_echo_groups),
        ],
    ),
    Item::directory(
        "ipv6",
        &[Item::directory(
            "conf",
            &[Item::directory("all", &[switch!("forwarding", Forwarding6)])],
        )],
    ),
];

pub static INTERFACES: Family = Family {
    level: 0,
    list: |fs, _, from, into| {
        let indices = (from.max(1)..=u32::MAX).take_while(|index| facts(fs, *index).is_ok());
        Ok(into.iter_mut().zip(indices).map(|(slot, index)| *slot = index).count())
    },
    owner: |fs, [index, ..]| facts(fs, index).map(|_| Owner::default()),
    member: Item::merged("", FACTS, &[Item::directory("statistics", STATISTICS)])
        .named_by(|fs, index| Ok(text_of(&facts(fs, index)?.name).into())),
};

static FACTS: &[Item] = facts! {
    it,
    "addr_len": it.address.len(),
    "address": InterfaceFacts::show(it.address),
    "broadcast": InterfaceFacts::show(it.broadcast),
    "carrier": carrier(it.flags)?,
    "flags": format_args!("{:#x}", it.flags & !(IFF_RUNNING as u32 | IFF_LOWER_UP as u32)),
    "ifindex": it.index,
    "iflink": it.index,
    "mtu": it.mtu,
    "operstate": text_of(&it.state),
    "tx_queue_len": it.queue_length,
    "type": it.hardware_type,
};

static STATISTICS: &[Item] = facts! {
    it,
    "rx_bytes": it.received[1],
    "rx_dropped": it.received[3],
    "rx_errors": it.received[2],
    "rx_packets": it.received[0],
    "tx_bytes": it.sent[1],
    "tx_dropped": it.sent[3],
    "tx_errors": it.sent[2],
    "tx_packets": it.sent[0],
};

fn facts(fs: &Fs, index: u32) -> Result<InterfaceFacts> {
    let mut facts = InterfaceFacts::default();
    fs.network.interface(index, &mut facts).map(|()| facts)
}

fn text_of(padded: &[u8]) -> &str {
    str::from_utf8(unpadded(padded)).unwrap_or_default()
}

fn carrier(flags: u32) -> Result<u8> {
    let has = |flag| flags & flag as u32 != 0;
    if has(IFF_UP) { Ok(has(IFF_LOWER_UP).into()) } else { Err(Errno::EINVAL) }
}

/// A table may grow between one try and the next, so each leaves a margin.
fn table(fs: &Fs, which: Table, text: &mut Text) -> Result<()> {
    let mut room = PAGE_SIZE;
    loop {
        budget::admit(room)?;
        text.0 = room_for(room)?;
        text.0.resize(room, 0);
        let len = fs.network.table(which, LeaseMut::new(&mut text.0))?;
        if len <= room {
            text.0.truncate(len);
            return Ok(());
        }
        room = len.saturating_add(len / 4);
    }
}

fn echo_groups(fs: &Fs, _: [u32; 3], text: &mut Text) -> Result<()> {
    let [first, last] = [Setting::FirstEchoGroup, Setting::LastEchoGroup];
    writeln!(text, "{}\t{}", fs.network.setting(first)?, fs.network.setting(last)?)
}

/// An empty range is always shown as from 1 to 0.
fn set_echo_groups(fs: &Fs, _: [u32; 3], written: &[u8]) -> Result<()> {
    let mut ends = written.split(u8::is_ascii_whitespace).filter(|end| !end.is_empty());
    let mut next = || ends.next().map(number::<u32>).transpose();
    let first = next()?.ok_or(Errno::EINVAL)?;
    let last = next()?.map_or_else(|| fs.network.setting(Setting::LastEchoGroup), Ok)?;
    let (first, last) = if first <= last { (first, last) } else { (1, 0) };
    fs.network.tune(Setting::LastEchoGroup, last)?;
    fs.network.tune(Setting::FirstEchoGroup, first)
}
