//! The Internet checksum (RFC 1071), eight bytes at a time. Services have no vector registers.

use core::net::IpAddr;

use smoltcp::wire::IpProtocol;

/// A sum in progress, in the machine's byte order. Every part but the last has an even length.
#[derive(Clone, Copy, Default)]
pub struct Sum(u128);

impl Sum {
    /// Starts with the pseudo-header of TCP, UDP and ICMPv6.
    #[inline]
    pub fn pseudo(source: IpAddr, target: IpAddr, protocol: IpProtocol, len: usize) -> Self {
        let address = |address| match address {
            IpAddr::V4(address) => u32::from_ne_bytes(address.octets()).into(),
            IpAddr::V6(address) => Self::default().add(&address.octets()).0,
        };
        let rest = (len as u32 + u32::from(u8::from(protocol))).to_be();
        Self(address(source) + address(target) + u128::from(rest))
    }

    #[inline]
    pub fn add(mut self, bytes: &[u8]) -> Self {
        let word = |word: &[u8; 8]| u128::from(u64::from_ne_bytes(*word));
        let (blocks, rest) = bytes.as_chunks::<128>();
        for block in blocks {
            self.0 += block.as_chunks().0.iter().map(word).sum::<u128>();
        }
        let (words, rest) = rest.as_chunks();
        self.0 += words.iter().map(word).sum::<u128>();
        let (halves, rest) = rest.as_chunks();
        self.0 += halves.iter().map(|half| u128::from(u16::from_ne_bytes(*half))).sum::<u128>();
        self.0 += rest.first().map_or(0, |&last| u16::from_ne_bytes([last, 0]).into());
        self
    }

    /// What goes in the checksum's field, if that held zero.
    #[inline]
    pub fn finish(self) -> [u8; 2] {
        let (sum, carry) = (self.0 as u64).overflowing_add((self.0 >> 64) as u64);
        let sum = sum + u64::from(carry);
        let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
        (!((sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16)).to_ne_bytes()
    }

    #[inline]
    pub fn is_valid(self) -> bool {
        self.finish() == [0; 2]
    }

    /// Adds `bytes`, and writes the result to the field at offset `at` in them.
    #[inline]
    pub fn write(self, bytes: &mut [u8], at: usize) {
        bytes[at..at + 2].fill(0);
        let sum = self.add(bytes).finish();
        bytes[at..at + 2].copy_from_slice(&sum);
    }

    /// As [`write`](Self::write), for UDP, in which zero means that there is no checksum.
    #[inline]
    pub fn write_udp(self, datagram: &mut [u8]) {
        self.write(datagram, 6);
        if datagram[6..8] == [0; 2] {
            datagram[6..8].fill(0xff);
        }
    }
}

/// Fills in the checksum of an IPv4 header, which is all of `header`.
#[inline]
pub fn fill_header(header: &mut [u8]) {
    Sum::default().write(header, 10);
}

/// Fills in the checksum of a TCP, UDP or ICMP message. It leaves others, and short ones, alone.
#[inline]
pub fn fill_payload(source: IpAddr, target: IpAddr, protocol: IpProtocol, payload: &mut [u8]) {
    let pseudo = Sum::pseudo(source, target, protocol, payload.len());
    match (protocol, payload.len()) {
        (IpProtocol::Tcp, 18..) => pseudo.write(payload, 16),
        (IpProtocol::Icmp, 4..) => Sum::default().write(payload, 2),
        (IpProtocol::Icmpv6, 4..) => pseudo.write(payload, 2),
        (IpProtocol::Udp, 8..) => pseudo.write_udp(payload),
        _ => {}
    }
}

/// Fills in the checksums of a packet, as far as it can be made out.
#[cfg(test)]
pub fn fill(bytes: &mut [u8]) {
    let Some(packet) = super::Packet::quoted(0, bytes) else { return };
    let (v4, header_len) = (packet.header.target.is_ipv4(), packet.payload_offset());
    let len =
        usize::from(u16::from_be_bytes(bytes[if v4 { 2 } else { 4 }..][..2].try_into().unwrap()));
    let end = (len + if v4 { 0 } else { header_len }).clamp(header_len, bytes.len());
    let inner = if v4 { Some(packet) } else { packet.skip_extensions() };
    if let Some((header, start)) =
        inner.map(|inner| (inner.header, inner.payload_offset().min(end)))
    {
        fill_payload(header.source, header.target, header.protocol, &mut bytes[start..end]);
    }
    if v4 {
        fill_header(&mut bytes[..header_len]);
    }
}

#[cfg(test)]
mod tests {
    use smoltcp::wire::checksum;

    use super::*;

    #[test]
    fn the_sum_agrees_with_smoltcp_at_every_length() {
        let varied: Vec<u8> =
            (0..700_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 9) as u8).collect();
        for bytes in [varied, vec![0xff; 700], vec![0; 700]] {
            for len in 0..bytes.len() {
                let expected = !checksum::data(&bytes[..len]);
                assert_eq!(Sum::default().add(&bytes[..len]).finish(), expected.to_be_bytes());
            }
        }
    }

    #[test]
    fn pseudo_headers_agree_with_smoltcp() {
        for pair in [["10.1.2.3", "200.9.8.7"], ["fe80::1:2", "2001:db8::ffff:9"]] {
            let [from, to]: [IpAddr; 2] = pair.map(|text| text.parse().unwrap());
            let expected =
                !checksum::pseudo_header(&from.into(), &to.into(), IpProtocol::Udp, 65530);
            assert_eq!(
                Sum::pseudo(from, to, IpProtocol::Udp, 65530).finish(),
                expected.to_be_bytes()
            );
        }
    }
}
