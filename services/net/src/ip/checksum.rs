//! The Internet checksum (RFC 1071), eight bytes at a time. Services have no vector registers.

use core::net::IpAddr;

use smoltcp::wire::IpProtocol;
use zerocopy::FromBytes;

/// A sum in progress, in the machine's byte order. Every part but the last has an even length.
#[derive(Clone, Copy, Default)]
pub struct Sum(u128);

/// Up to this many bytes, as in a header, are not worth aligning.
const SHORT: usize = 40;

#[inline]
fn halves(bytes: &[u8]) -> u32 {
    let (halves, rest) = bytes.as_chunks();
    let last = rest.first().map_or(0, |&last| u16::from_ne_bytes([last, 0]));
    halves.iter().fold(last.into(), |sum, half| sum + u32::from(u16::from_ne_bytes(*half)))
}

/// On Arm, the compiler loads a word that may not be aligned one byte at a time.
fn words(bytes: &[u8]) -> u128 {
    let (head, rest) = bytes.split_at(bytes.as_ptr().addr().wrapping_neg() % size_of::<u64>());
    let (words, tail) = <[u64]>::ref_from_prefix(rest).expect("the rest is aligned");
    let add =
        |sum: u128, words: &[u64]| words.iter().fold(sum, |sum, &word| sum + u128::from(word));
    let (blocks, others) = words.as_chunks::<16>();
    let sum = add(blocks.iter().fold(halves(tail).into(), |sum, block| add(sum, block)), others);
    // After an odd head every byte is in the other half of its pair, and a shift moves it back.
    u128::from(halves(head)) + (sum << (head.len() % 2 * 8))
}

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
    pub fn add(self, bytes: &[u8]) -> Self {
        Self(self.0 + if bytes.len() <= SHORT { halves(bytes).into() } else { words(bytes) })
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
    fn the_sum_agrees_with_smoltcp_at_every_length_and_alignment() {
        let varied: Vec<u8> =
            (0..700_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 9) as u8).collect();
        for bytes in [varied, vec![0xff; 700], vec![0; 700]] {
            for part in (0..8).flat_map(|start| (start..700).map(move |end| start..end)) {
                let expected = !checksum::data(&bytes[part.clone()]);
                assert_eq!(Sum::default().add(&bytes[part]).finish(), expected.to_be_bytes());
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
