use std::sync::{Arc, Mutex};

use tessera_interfaces::Result;
use tessera_interfaces::links::{CHECKED, FrameHeader};
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::{FromBytes, IntoBytes};

use crate::disk::tests::pattern;
use crate::virtio::EVENT_INDEX;
use crate::virtio::mock::{Device, Mock};
use crate::virtio::net::Net;

const USUAL: u64 = 1 << 1 | 1 << 5 | 1 << 16 | EVENT_INDEX;
const LINK_UP: u32 = 1 << 16;

fn rig(memory: usize, work: impl FnMut(&mut Device) + Send + 'static) -> (Net<Mock>, Mock) {
    let (mock, memory) = Mock::new(USUAL, memory, work);
    mock.device().configuration[..2].copy_from_slice(&[0x0403_0202, 0x0605 | LINK_UP]);
    (Net::new(mock.clone(), memory).unwrap(), mock)
}

fn frames(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|nth| pattern(14 + nth * 389 % 1505, nth as u64)).collect()
}

fn transmit(net: &Net<Mock>, frames: &[Vec<u8>]) -> Result<usize> {
    let mut batch = Vec::new();
    for frame in frames {
        batch.resize(batch.len().next_multiple_of(8), 0);
        batch.extend(FrameHeader { len: frame.len() as u16, ..FrameHeader::default() }.as_bytes());
        batch.extend(frame);
    }
    net.transmit(Lease::new(&batch))
}

fn receive(net: &Net<Mock>, room: usize) -> Result<Vec<(u16, Vec<u8>)>> {
    let (mut batch, mut frames, mut at) = (vec![0; room], Vec::new(), 0);
    let len = net.receive(LeaseMut::new(&mut batch))?;
    while at < len {
        let (header, rest) = FrameHeader::read_from_prefix(&batch[at..]).unwrap();
        frames.push((header.flags, rest[..header.len.into()].to_vec()));
        at += header.stride();
    }
    Ok(frames)
}

fn deliver(device: &mut Device, header: [u8; 12], frame: &[u8]) {
    let chain = device.take(0).unwrap();
    device.fill(chain.buffers[0], &[&header, frame].concat());
    device.give_back(0, chain.head, 12 + frame.len());
}

/// Sends what is queued, and gives the buffers back in reverse.
fn send(device: &mut Device, wire: &Mutex<Vec<Vec<u8>>>) {
    let chains = device.take_all(1);
    for chain in &chains {
        assert_eq!(device.bytes(chain.buffers[0]), [0; 12]);
        wire.lock().unwrap().push(device.bytes(chain.buffers[1]));
    }
    chains.iter().rev().for_each(|chain| device.give_back(1, chain.head, 0));
}

#[test]
fn frames_leave_whole_and_in_order_however_small_the_ring() {
    for (memory, batch) in [(12 << 10, 7), (40 << 10, 1), (40 << 10, 100), (608 << 10, 900)] {
        let (wire, frames) = (Arc::new(Mutex::default()), frames(2000));
        let shared = wire.clone();
        let (net, mock) = rig(memory, move |device| send(device, &shared));
        for some in frames.chunks(batch) {
            assert_eq!(transmit(&net, some), Ok(some.len()));
        }
        send(&mut mock.device(), &wire);
        assert!(*wire.lock().unwrap() == frames);
    }
}

#[test]
fn a_batch_is_one_notification_and_a_device_that_keeps_up_never_interrupts() {
    let (net, mock) = rig(608 << 10, |_| panic!("the driver waited"));
    for _ in 0..100 {
        assert_eq!(transmit(&net, &frames(10)), Ok(10));
        send(&mut mock.device(), &Mutex::default());
    }
    let device = mock.device();
    assert_eq!((device.rings[1].notifications, device.interrupts), (100, 0));
}

#[test]
fn a_stalled_device_costs_one_wait_and_then_frames_are_dropped() {
    let mut waits = 0..1;
    let (net, mock) = rig(608 << 10, move |_| assert!(waits.next().is_some()));
    assert_eq!([200, 5].map(|count| transmit(&net, &frames(count))), [Ok(128), Ok(0)]);
    send(&mut mock.device(), &Mutex::default());
    assert_eq!(transmit(&net, &frames(5)), Ok(5));
}

#[test]
fn a_malformed_batch_ends_at_its_first_bad_frame() {
    let (net, _) = rig(608 << 10, |_| {});
    assert_eq!(transmit(&net, &[vec![0; 60], vec![0; 1519], vec![0; 60]]), Ok(1));
    assert_eq!(transmit(&net, &[vec![0; 13]]), Err(Errno::EINVAL));
    assert_eq!(net.transmit(Lease::new(&[60, 0, 0, 0, 0, 0, 1, 2])), Err(Errno::EINVAL));
}

#[test]
fn a_burst_is_one_interrupt_and_arrives_in_batches_that_fit() {
    let (net, mock) = rig(608 << 10, |device| {
        frames(200).iter().for_each(|frame| deliver(device, [0; 12], frame));
    });
    let mut got = Vec::new();
    while got.len() < 600 {
        got.extend(receive(&net, 4000).unwrap().into_iter().map(|(_, frame)| frame));
    }
    assert!(got == [frames(200), frames(200), frames(200)].concat());
    assert_eq!(mock.device().interrupts, 3);
}

#[test]
fn checksums_are_marked_and_partial_ones_completed() {
    let (net, mock) = rig(608 << 10, |_| {});
    let partial = |start, offset| [1, 0, 0, 0, 0, 0, start, 0, offset, 0, 0, 0];
    // The example of RFC 1071, whose sum is 0xddf2, with its first word in the checksum's place.
    let frame = [&[0xff; 14][..], &[0, 1, 0xf2, 3, 0xf4, 0xf5, 0xf6, 0xf7, 0]].concat();
    for header in [[0; 12], [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], partial(14, 8), partial(14, 0)] {
        deliver(&mut mock.device(), header, &frame);
    }
    let completed = [&frame[..14], &[0x22, 0x0d], &frame[16..]].concat();
    let expected = vec![(0, frame.clone()), (CHECKED, frame), (CHECKED, completed)];
    assert_eq!(receive(&net, 4000), Ok(expected));
}

#[test]
fn a_false_length_drops_the_frame_and_a_false_buffer_unplugs_the_link() {
    let (net, mock) = rig(608 << 10, |_| {});
    for written in [0, 25, 1531, u32::MAX as usize] {
        let mut device = mock.device();
        let chain = device.take(0).unwrap();
        device.give_back(0, chain.head, written);
    }
    deliver(&mut mock.device(), [0; 12], &[7; 60]);
    assert_eq!(receive(&net, 4000), Ok(vec![(0, vec![7; 60])]));
    mock.device().give_back(0, 256, 72);
    assert_eq!(receive(&net, 4000), Ok(vec![]));
    assert_eq!((net.state().carrier, transmit(&net, &frames(1))), (0, Ok(0)));
}

#[test]
fn a_change_of_carrier_ends_the_wait_for_frames() {
    let (net, _) = rig(608 << 10, |device| {
        device.configuration[1] ^= LINK_UP;
        device.fired |= 4;
    });
    assert_eq!((net.state().address, net.state().mtu), ([2, 2, 3, 4, 5, 6], 1500));
    for carrier in [0, 1] {
        assert_eq!((receive(&net, 4000), net.state().carrier), (Ok(vec![]), carrier));
    }
}
