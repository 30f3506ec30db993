//! What a driver can reach through its shadows.

use tessera_interfaces::blocks::{BlockId, Blocks, Label, Shadows};

use super::*;
use crate::mapping::Request;
use crate::regions::Traits;

/// As if a driver had named `object` for an `mmap` of its device.
fn map(s: &System, object: u64, len: u64) -> Result<u64> {
    let (access, file) = (Access::READ | Access::WRITE, FileId::NONE);
    let request = Request { address: 0, len, access, flags: MAP_SHARED, file, offset: 0 };
    s.mem.edit(s.space, |it| it.map_shadow(&request, ObjectId(object as u32), Traits::empty()))
}

#[test]
fn a_driver_and_a_program_see_the_same_shadow() {
    let (s, mut byte) = (System::new(), [0]);
    let shadow = Shadows::create(s.mem, 2 * PAGE).unwrap();
    assert_eq!(
        (map(&s, shadow.0, 3 * PAGE), s.mem.is_mapped(shadow)),
        (Err(Errno::EINVAL), Ok(false))
    );
    let start = map(&s, shadow.0, 2 * PAGE).unwrap();
    s.store(s.space, start + PAGE, 7).unwrap();
    Shadows::read(s.mem, shadow, PAGE, LeaseMut::new(&mut byte)).unwrap();
    assert_eq!((byte, s.mem.is_mapped(shadow)), ([7], Ok(true)));
    assert_eq!(Shadows::write(s.mem, shadow, 2 * PAGE, Lease::new(&byte)), Err(Errno::EINVAL));
    Shadows::release(s.mem, shadow).unwrap();
    s.finish(&[]);
}

#[test]
fn a_file_or_a_segment_cannot_be_passed_off_as_a_shadow() {
    let s = System::new();
    let segment = Blocks::create(s.mem, PAGE, Label::of_segment(1, 1), false).unwrap();
    for other in [segment, BlockId(s.object.0.into())] {
        assert_eq!(map(&s, other.0, PAGE), Err(Errno::EINVAL));
        assert_eq!(Shadows::read(s.mem, other, 0, LeaseMut::new(&mut [0])), Err(Errno::EIDRM));
        assert_eq!(Shadows::release(s.mem, other), Err(Errno::EIDRM));
    }
    Blocks::release(s.mem, segment).unwrap();
    s.finish(&[]);
}
