//! Damaged tar archives, which is what `--rootfs` names and what Debian's packages hold.

use std::os::unix::ffi::OsStrExt;

use tessera_mutator::fuzz;

use super::*;

const BLOCK: usize = 512;

/// Puts the checksums of the headers right, or the reader would go no further.
fn seal(archive: &mut [u8]) {
    for block in archive.as_chunks_mut::<BLOCK>().0 {
        let mut header = tar::Header::from_byte_slice(block).clone();
        if header.as_gnu().is_some() {
            header.set_cksum();
            *block = *header.as_bytes();
        }
    }
}

/// What fs asks of a root archive.
fn assert_sound(tree: &Tree) {
    for item in &tree.list()[1..] {
        let name = item.path.file_name().unwrap().as_bytes();
        assert!((1..=255).contains(&name.len()) && !name.contains(&0), "{:?}", item.path);
        assert!(tree.at(item.path.parent().unwrap()).unwrap().is_folder(), "{:?}", item.path);
    }
    let (archive, mut bytes) = (archive::Archive::new(tree).unwrap(), Vec::new());
    archive.write(&mut bytes).unwrap();
    assert_eq!(bytes.len() as u64, archive.size());
    cpio::write(tree, &mut std::io::sink()).unwrap();
}

#[test]
fn a_tar_archive_is_refused_or_gives_a_root_that_can_be_written() {
    let long = "long/".repeat(30) + "name";
    let more = tar(&[
        (EntryType::Symlink, "up", "../bin/.."),
        (EntryType::Regular, &long, "text"),
        (EntryType::Link, "up/again", &long),
        (EntryType::XHeader, "extended", "16 path=another\n"),
        (EntryType::Fifo, "bin/s/pipe", ""),
    ]);
    let archives = [sample(), more];
    fuzz(300, |mutator| {
        let (mut bytes, mut tree) = (mutator.pick(&archives).clone(), Tree::default());
        mutator.overwrite(&mut bytes[2..]);
        seal(&mut bytes);
        let is_accepted = import(&mut tree, &bytes).is_ok();
        if is_accepted {
            assert_sound(&tree);
        }
        is_accepted
    });
}
