//! Damaged requests, and noise on the serial port.

use tessera_mutator::fuzz;

use crate::frame::{Decoder, Item, Kind, MAX_FRAME, encode};
use crate::{Link, Request, Streams, WindowSize};

#[test]
fn a_request_is_refused_or_means_the_same_when_it_is_sent_on() {
    let original = Request {
        streams: Streams::Terminal(WindowSize::default()),
        keep_tmp: true,
        link: Link::Leased,
        data: Some("vda"),
        root: Some("vdb"),
        programs: b"/a\0b\0\xff",
        daemons: b"",
        addresses: b"",
        arguments: b"sh\0-c\0",
        environment: b"A=b\0",
    };
    let original: Vec<_> = original.encode().collect();
    fuzz(2000, |mutator| {
        let bytes = mutator.bytes(&original);
        let Some(request) = Request::decode(&bytes) else { return false };
        assert_eq!(Request::decode(&Vec::from_iter(request.encode())), Some(request));
        let strings = request.programs().flat_map(|it| it.arguments()).chain(request.environment());
        assert!(strings.map(|it| it.count_bytes() + 1).sum::<usize>() < bytes.len());
        true
    });
}

#[test]
fn no_noise_spoils_the_frame_that_follows_it() {
    let frame = |kind, payload: &[u8]| encode(kind, payload, &mut [0; MAX_FRAME]).to_vec();
    let (original, last) = (frame(Kind::Stdout, b"some output"), frame(Kind::Exit, &[7]));
    fuzz(1000, |mutator| {
        let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
        for byte in [mutator.bytes(&original), last.clone()].concat() {
            if let Some(Item::Frame(kind, payload)) = decoder.push(byte) {
                frames.push((kind, payload.to_vec()));
            }
        }
        assert_eq!(frames.pop(), Some((Kind::Exit, vec![7])));
        !frames.is_empty()
    });
}
