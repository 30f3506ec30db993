//! One machine on a link of the guest's own, played by the host. QEMU's `stream` netdev passes each
//! frame after its length in four bytes.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::*;

use crate::options::Options;

const PATIENCE: Duration = Duration::from_secs(60);
const GUEST: u8 = 1;
const HOST: u8 = 2;

fn hardware(side: u8, machine: u8) -> EthernetAddress {
    EthernetAddress([2, 0, 0, 0, side, machine])
}

/// The address of a machine on one side of the guest.
pub fn address(v6: bool, side: u8, machine: u8) -> IpAddr {
    match v6 {
        false => Ipv4Addr::new(192, 168, side, machine).into(),
        true => Ipv6Addr::new(0xfd00 | u16::from(side), 0, 0, 0, 0, 0, 0, machine.into()).into(),
    }
}

/// A whole packet. IPv4's may not be fragmented.
pub fn packet(from: IpAddr, to: IpAddr, protocol: IpProtocol, hops: u8, payload: &[u8]) -> Vec<u8> {
    let header = IpRepr::new(from.into(), to.into(), protocol, payload.len(), hops);
    let mut bytes = vec![0; header.header_len()];
    header.emit(&mut bytes, &ChecksumCapabilities::default());
    [&bytes, payload].concat()
}

/// The protocol and the payload of a packet that has no options.
pub fn contents(packet: &[u8]) -> (IpProtocol, &[u8]) {
    if packet[0] >> 4 == 4 {
        (packet[9].into(), &packet[20..])
    } else {
        (packet[6].into(), &packet[40..])
    }
}

/// Gives the guest one more link, and returns where QEMU will bring its other end.
pub fn add_link(options: &mut Options, folder: &Path, side: u8) -> Result<UnixListener> {
    let path = folder.join(side.to_string());
    let mac = hardware(side, GUEST).to_string().replace('-', ":");
    super::add_adapter(options, &format!("side{side}"), &path, false, &mac);
    Ok(UnixListener::bind(path)?)
}

pub struct Station {
    stream: UnixStream,
    side: u8,
}

impl Station {
    pub fn new(listener: &UnixListener, side: u8) -> Result<Self> {
        let stream = listener.accept()?.0;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { stream, side })
    }

    fn send_frame(&mut self, kind: EthernetProtocol, payload: &[u8]) -> Result<()> {
        let [to, from] = [GUEST, HOST].map(|machine| hardware(self.side, machine).0);
        let frame = [&to[..], &from, &u16::from(kind).to_be_bytes(), payload].concat();
        Ok(self.stream.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat())?)
    }

    pub fn send(&mut self, packet: &[u8]) -> Result<()> {
        let is_v4 = packet[0] >> 4 == 4;
        self.send_frame(if is_v4 { EthernetProtocol::Ipv4 } else { EthernetProtocol::Ipv6 }, packet)
    }

    /// The next packet that is sent to this machine alone. It answers those who ask for its address.
    pub fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            let mut len = [0; 4];
            self.stream.read_exact(&mut len).context("no packet came")?;
            let mut bytes = vec![0; u32::from_be_bytes(len) as usize];
            self.stream.read_exact(&mut bytes)?;
            let frame = EthernetFrame::new_checked(&bytes)?;
            if frame.ethertype() == EthernetProtocol::Arp {
                self.answer_arp(frame.payload())?;
            } else if let (IpProtocol::Icmpv6, [135, ..]) = contents(frame.payload()) {
                self.answer_solicitation(&Ipv6Packet::new_checked(frame.payload())?)?;
            } else if frame.dst_addr() == hardware(self.side, HOST) {
                return Ok(frame.payload().into());
            }
        }
    }

    fn answer_arp(&mut self, request: &[u8]) -> Result<()> {
        let request = ArpPacket::new_checked(request)?;
        if IpAddr::from(<[u8; 4]>::try_from(request.target_protocol_addr())?)
            != address(false, self.side, HOST)
        {
            return Ok(());
        }
        let mut reply = ArpPacket::new_unchecked(request.as_ref().to_vec());
        reply.set_operation(ArpOperation::Reply);
        reply.set_source_hardware_addr(&hardware(self.side, HOST).0);
        reply.set_source_protocol_addr(request.target_protocol_addr());
        reply.set_target_hardware_addr(request.source_hardware_addr());
        reply.set_target_protocol_addr(request.source_protocol_addr());
        self.send_frame(EthernetProtocol::Arp, reply.as_ref())
    }

    fn answer_solicitation(&mut self, request: &Ipv6Packet<&[u8]>) -> Result<()> {
        let (asker, target_addr) =
            (request.src_addr(), Icmpv6Packet::new_checked(request.payload())?.target_addr());
        if target_addr != address(true, self.side, HOST) {
            return Ok(());
        }
        let flags = NdiscNeighborFlags::SOLICITED | NdiscNeighborFlags::OVERRIDE;
        let lladdr = Some(hardware(self.side, HOST).into());
        let advert = Icmpv6Repr::Ndisc(NdiscRepr::NeighborAdvert { flags, target_addr, lladdr });
        let mut bytes = vec![0; advert.buffer_len()];
        let checksums = ChecksumCapabilities::default();
        advert.emit(&target_addr, &asker, &mut Icmpv6Packet::new_unchecked(&mut bytes), &checksums);
        self.send(&packet(target_addr.into(), asker.into(), IpProtocol::Icmpv6, 255, &bytes))
    }
}
