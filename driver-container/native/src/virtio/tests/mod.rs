//! The virtio drivers against a mock device.

mod block;
mod net;

use tessera_runtime::{Errno, LeaseMut};

use super::entropy::Entropy;
use super::mock::Mock;
use crate::character::Character;

#[test]
fn entropy_is_handed_out_once_and_a_false_length_fails_the_device() {
    let mut answers = [(b"abcde", 5), (b"fghij", 3), (b"klmno", 513)].into_iter();
    let (mock, memory) = Mock::new(0, 4096, move |device| {
        for chain in device.take_all(0) {
            let (bytes, len) = answers.next().unwrap();
            device.fill(chain.buffers[0], bytes);
            device.give_back(0, chain.head, len);
        }
    });
    let (source, mut bytes) = (Entropy::new(mock.clone(), memory).unwrap(), [0; 12]);
    assert_eq!(source.read(LeaseMut::new(&mut bytes), true), Err(Errno::EAGAIN));
    assert_eq!(source.read(LeaseMut::new(&mut bytes[..2]), false), Ok(2));
    assert_eq!(source.read(LeaseMut::new(&mut bytes[2..]), false), Ok(6));
    assert_eq!(&bytes, b"abcdefgh\0\0\0\0");
    assert_eq!(source.read(LeaseMut::new(&mut bytes), false), Err(Errno::EIO));
    assert!(mock.device().abandoned);
}
