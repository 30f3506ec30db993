//! Several streams over one serial port, which the kernel also prints to.
//!
//! A frame is its [`Kind`], its payload at six bits to a byte from 0x80 up, and an end byte. No byte
//! of it is ASCII, so a kernel message may cut in anywhere. Kinds and the end byte never occur in
//! UTF-8, so between frames any text passes.

/// The most bytes in a payload. An encoded frame then fits a terminal's 4 KiB of input.
pub const MAX_PAYLOAD: usize = 2048;
/// The most bytes in an encoded frame.
pub const MAX_FRAME: usize = (MAX_PAYLOAD * 8).div_ceil(6) + 2;

const END: u8 = 0xff;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Guest to host: the console is raw. The host sends nothing before this.
    Ready = 0xf5,
    /// Guest to host: standard output, or the terminal's.
    Stdout,
    /// Guest to host: standard error.
    Stderr,
    /// Guest to host: the last [`Stdin`](Self::Stdin) was delivered, and one more may follow.
    More,
    /// Guest to host: one byte of exit status. All output came before it.
    Exit,
    /// Host to guest: standard input. An empty payload is its end.
    Stdin,
    /// Host to guest: a new [`WindowSize`](crate::WindowSize).
    Resize,
    /// Host to guest: end the run now, as if the command had been killed.
    Stop,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Ready,
        Self::Stdout,
        Self::Stderr,
        Self::More,
        Self::Exit,
        Self::Stdin,
        Self::Resize,
        Self::Stop,
    ];
}

/// Encodes a frame of at most [`MAX_PAYLOAD`] bytes in `buffer`.
pub fn encode<'a>(kind: Kind, payload: &[u8], buffer: &'a mut [u8; MAX_FRAME]) -> &'a [u8] {
    buffer[0] = kind as u8;
    let (mut len, mut bits, mut count) = (1, 0_u32, 0);
    for &byte in payload {
        bits |= u32::from(byte) << count;
        count += 8;
        while count >= 6 {
            buffer[len] = 0x80 | (bits & 0x3f) as u8;
            (len, bits, count) = (len + 1, bits >> 6, count - 6);
        }
    }
    if count > 0 {
        buffer[len] = 0x80 | bits as u8;
        len += 1;
    }
    buffer[len] = END;
    &buffer[..=len]
}

#[derive(Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// A byte that is not part of a frame.
    Text(u8),
    Frame(Kind, &'a [u8]),
}

pub struct Decoder {
    kind: Option<Kind>,
    bits: u32,
    count: u32,
    len: usize,
    payload: [u8; MAX_PAYLOAD],
}

impl Default for Decoder {
    fn default() -> Self {
        Self { kind: None, bits: 0, count: 0, len: 0, payload: [0; MAX_PAYLOAD] }
    }
}

impl Decoder {
    /// Takes the next byte from the port, and returns what it completes.
    pub fn push(&mut self, byte: u8) -> Option<Item<'_>> {
        match (byte, self.kind) {
            (0x80..0xc0, Some(_)) if self.len < MAX_PAYLOAD => {
                self.bits |= u32::from(byte & 0x3f) << self.count;
                self.count += 6;
                if self.count >= 8 {
                    self.payload[self.len] = self.bits as u8;
                    (self.len, self.bits, self.count) =
                        (self.len + 1, self.bits >> 8, self.count - 8);
                }
                None
            }
            (END, Some(kind)) => {
                self.kind = None;
                Some(Item::Frame(kind, &self.payload[..self.len]))
            }
            _ => match Kind::ALL.into_iter().find(|&kind| kind as u8 == byte) {
                None => Some(Item::Text(byte)),
                kind => {
                    (self.kind, self.len, self.bits, self.count) = (kind, 0, 0, 0);
                    None
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> (Vec<u8>, Vec<(Kind, Vec<u8>)>) {
        let (mut decoder, mut text, mut frames) = (Decoder::default(), Vec::new(), Vec::new());
        for &byte in bytes {
            match decoder.push(byte) {
                Some(Item::Text(byte)) => text.push(byte),
                Some(Item::Frame(kind, payload)) => frames.push((kind, payload.to_vec())),
                None => {}
            }
        }
        (text, frames)
    }

    #[test]
    fn payloads_of_every_length_survive_without_ascii() {
        for len in 0..=MAX_PAYLOAD {
            let payload: Vec<u8> = (0..len).map(|i| (i * 7 + len) as u8).collect();
            let kind = Kind::ALL[len % Kind::ALL.len()];
            let bytes = encode(kind, &payload, &mut [0; MAX_FRAME]).to_vec();
            assert!(!bytes.iter().any(u8::is_ascii));
            assert_eq!(decode(&bytes), (vec![], vec![(kind, payload)]));
        }
    }

    #[test]
    fn a_kernel_message_may_cut_into_a_frame_anywhere() {
        let frame = encode(Kind::Stdout, b"hello", &mut [0; MAX_FRAME]).to_vec();
        for at in 0..=frame.len() {
            let bytes = [&frame[..at], b"oops\r\n", &frame[at..]].concat();
            assert_eq!(
                decode(&bytes),
                (b"oops\r\n".to_vec(), vec![(Kind::Stdout, b"hello".to_vec())])
            );
        }
    }

    #[test]
    fn utf8_between_frames_is_text() {
        assert_eq!(decode("3 µs → 𝄞".as_bytes()), ("3 µs → 𝄞".into(), vec![]));
    }

    #[test]
    fn an_endless_frame_does_not_overrun_or_spoil_the_next() {
        let mut bytes = vec![Kind::Stdout as u8];
        bytes.extend([0x81; 2 * MAX_FRAME]);
        bytes.extend(encode(Kind::Exit, &[3], &mut [0; MAX_FRAME]));
        assert_eq!(decode(&bytes).1, [(Kind::Exit, vec![3])]);
    }
}
