use std::sync::{Arc, Mutex};

use tessera_interfaces::disks::Extent;
use tessera_runtime::Errno;

use crate::disk::Disk;
use crate::disk::tests::{pattern, read, read_extents, write};
use crate::virtio::EVENT_INDEX;
use crate::virtio::block::Block;
use crate::virtio::mock::{Chain, Device, Mock};

const SIZE: usize = 4 << 20;
const FLUSH: u64 = 1 << 9;
const USUAL: u64 = FLUSH | EVENT_INDEX;

#[derive(Default)]
struct Platter {
    bytes: Vec<u8>,
    /// Each request's type and length, and the most that were in flight together.
    requests: Vec<(u8, usize)>,
    depth: usize,
    bad_offset: Option<usize>,
}

impl Platter {
    /// Returns the bytes written.
    fn serve(&mut self, device: &Device, Chain { buffers, .. }: &Chain) -> usize {
        let header = device.bytes(buffers[0]);
        let offset = usize::from_le_bytes(header[8..].try_into().unwrap()) * 512;
        let len = if buffers.len() == 3 { buffers[1].1 } else { 0 };
        self.requests.push((header[0], len));
        match header[0] {
            0 => device.fill(buffers[1], &self.bytes[offset..][..len]),
            1 => self.bytes[offset..][..len].copy_from_slice(&device.bytes(buffers[1])),
            _ => {}
        }
        device.fill(buffers[buffers.len() - 1], &[(self.bad_offset == Some(offset)).into()]);
        if header[0] == 0 { len + 1 } else { 1 }
    }
}

type Rig = (Block<Mock>, Mock, Arc<Mutex<Platter>>);

/// The device answers in reverse, with the head and the length that `answer` makes of the true ones.
fn rig(features: u64, memory: usize, answer: fn(u32, usize) -> Vec<(u32, usize)>) -> Rig {
    let platter = Arc::new(Mutex::new(Platter { bytes: pattern(SIZE, 0), ..Platter::default() }));
    let shared = platter.clone();
    let (mock, memory) = Mock::new(features, memory, move |device| {
        let (chains, mut platter) = (device.take_all(0), shared.lock().unwrap());
        platter.depth = platter.depth.max(chains.len());
        for chain in chains.iter().rev() {
            for (head, written) in answer(chain.head, platter.serve(device, chain)) {
                device.give_back(0, head, written);
            }
        }
    });
    mock.device().configuration = [(SIZE / 512) as u32, 0, 3 << 12, 0, 0, 4096];
    (Block::new(mock.clone(), memory).unwrap(), mock, platter)
}

fn honest(features: u64, memory: usize) -> Rig {
    rig(features, memory, |head, written| vec![(head, written)])
}

#[test]
fn a_transfer_larger_than_the_arena_is_pipelined_through_it() {
    let (disk, _, platter) = honest(USUAL, 528 << 10);
    let data = pattern(SIZE - 1024, 1);
    write(&disk, 512, &data).unwrap();
    assert!(read(&disk, 512, data.len()).unwrap() == data);
    let platter = platter.lock().unwrap();
    assert!(platter.bytes[512..SIZE - 512] == data);
    assert_eq!((platter.requests.len(), platter.depth), (64, 4));
}

#[test]
fn extents_are_in_flight_together_and_neighbours_are_joined() {
    let (disk, mock, platter) = honest(USUAL, 1 << 20);
    let places = [(8192, 1024, 512), (8704, 0, 1024), (0, 0, 0), (0, 1536, 512), (4096, 2048, 512)];
    let extents = places.map(|(offset, at, len)| Extent { offset, at, len });
    let (got, all) = (read_extents(&disk, &extents, 2560).unwrap(), pattern(SIZE, 0));
    assert!(got == [&all[8704..9728], &all[8192..8704], &all[..512], &all[4096..4608]].concat());
    assert_eq!(platter.lock().unwrap().requests, [(0, 512), (0, 512), (0, 1536)]);
    let device = mock.device();
    assert_eq!((device.rings[0].notifications, device.interrupts), (1, 1));
}

#[test]
fn threads_share_a_small_arena_without_mixing_their_data() {
    for features in [USUAL, FLUSH] {
        let (disk, _, _) = &honest(features, 100 << 10);
        let worker = |nth: usize| {
            for round in 0..60 {
                let data = pattern(512 << ((nth + round) % 9), (nth * 100 + round) as u64);
                write(disk, (nth << 18) as u64, &data).unwrap();
                disk.flush().unwrap();
                assert!(read(disk, (nth << 18) as u64, data.len()).unwrap() == data);
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|nth| _ = scope.spawn(move || worker(nth))));
    }
}

#[test]
fn no_notification_is_lost_when_the_indices_wrap() {
    let (disk, _, platter) = honest(USUAL, 1 << 20);
    let extents: Vec<_> = (0..7).map(|nth| Extent { offset: nth << 12, at: 0, len: 512 }).collect();
    (0..9400).for_each(|_| _ = read_extents(&disk, &extents, 512).unwrap());
    assert_eq!(platter.lock().unwrap().requests.len(), 65800);
}

#[test]
fn a_failed_request_fails_only_its_call() {
    let (disk, _, platter) = honest(USUAL, 1 << 20);
    platter.lock().unwrap().bad_offset = Some(128 << 10);
    for _ in 0..100 {
        assert_eq!(read(&disk, 0, 1 << 20), Err(Errno::EREMOTEIO));
    }
    assert_eq!(read(&disk, 0, 512), Ok(pattern(512, 0)));
    platter.lock().unwrap().bad_offset = Some(0);
    assert_eq!(disk.flush(), Err(Errno::EREMOTEIO));
}

#[test]
fn a_read_that_the_device_leaves_short_fails() {
    let (disk, ..) = rig(USUAL, 1 << 20, |head, _| vec![(head, 511)]);
    assert_eq!(read(&disk, 0, 512), Err(Errno::EREMOTEIO));
}

#[test]
fn a_device_that_lies_or_never_answers_is_given_up() {
    let answers: [fn(u32, usize) -> _; 5] = [
        |head, len| vec![(head + 1, len)],
        |head, len| vec![(head + 4, len)],
        |_, len| vec![(0xffff_fff0, len)],
        |head, len| vec![(head, len); 2],
        |_, _| vec![],
    ];
    for answer in answers {
        let (disk, mock, _) = rig(USUAL, 1 << 20, answer);
        assert_eq!(read(&disk, 0, 512), Err(Errno::EREMOTEIO));
        assert!(mock.device().abandoned);
        assert_eq!([write(&disk, 0, &[0; 512]), disk.flush()], [Err(Errno::EREMOTEIO); 2]);
    }
}

#[test]
fn the_devices_limits_are_kept() {
    let (size_max, read_only, block_size) = (1 << 1, 1 << 5, 1 << 6);
    let (disk, _, platter) = honest(size_max | read_only | block_size, 1 << 20);
    assert_eq!(write(&disk, 0, &[0; 4096]), Err(Errno::EROFS));
    for (offset, len) in [(512, 4096), (0, 512), (SIZE as u64, 4096), (u64::MAX - 4095, 8192)] {
        assert_eq!(read(&disk, offset, len), Err(Errno::EINVAL));
    }
    let past_the_lease = [Extent { offset: 0, at: 1, len: 4096 }];
    assert_eq!(read_extents(&disk, &past_the_lease, 4096), Err(Errno::EINVAL));
    read(&disk, 0, 4 << 12).unwrap();
    // It has no cache to flush.
    disk.flush().unwrap();
    assert_eq!(platter.lock().unwrap().requests, [(0, 1 << 12), (0, 3 << 12)]);
}

#[test]
fn an_impossible_geometry_is_refused() {
    for (high, sector) in [(u32::MAX, 512), (0, 256), (0, 1000), (0, 8192)] {
        let (mock, memory) = Mock::new(1 << 6, 1 << 20, |_| {});
        mock.device().configuration = [8, high, 0, 0, 0, sector];
        assert_eq!(Block::new(mock, memory).err(), Some(Errno::EPROTO));
    }
}
