//! Changes to a disk image that leave the image as it is: a qcow2 file with the image behind it.
//! QEMU's `docs/interop/qcow2` has the format; this is its version 2.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;

use crate::cache;

const CLUSTER_BITS: u32 = 16;
const CLUSTER: u64 = 1 << CLUSTER_BITS;
/// In a table of offsets, and in a block of 16-bit reference counts.
const OFFSETS: u64 = CLUSTER / 8;
const COUNTS: u64 = CLUSTER / 2;
/// In a table's entry: the cluster has one reference.
const COPIED: u64 = 1 << 63;
const BACKING_FORMAT: u32 = 0xe279_2aca;

/// It has no name, so nothing is left behind however xtask ends.
pub struct Overlay {
    file: File,
    /// In bytes, as the guest sees it.
    size: u64,
    /// Where in the file each changed cluster is.
    changed: BTreeMap<u64, u64>,
    end: u64,
}

impl Overlay {
    pub fn new(size: u64) -> Result<Self> {
        let file = tempfile::tempfile_in(cache::folder("")?)?;
        Ok(Self { file, size, changed: BTreeMap::new(), end: CLUSTER })
    }

    pub fn read(&self, image: &File, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        while let Some(part) = into.split_off_mut(..within_cluster(offset, into.len()))
            && !part.is_empty()
        {
            match self.changed.get(&(offset / CLUSTER)) {
                Some(place) => self.file.read_exact_at(part, place + offset % CLUSTER)?,
                None => image.read_exact_at(part, offset)?,
            }
            offset += part.len() as u64;
        }
        Ok(())
    }

    pub fn write(&mut self, image: &File, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(part) = bytes.split_off(..within_cluster(offset, bytes.len()))
            && !part.is_empty()
        {
            let cluster = offset / CLUSTER;
            if let Some(place) = self.changed.get(&cluster) {
                self.file.write_all_at(part, place + offset % CLUSTER)?;
            } else {
                let mut whole = vec![0; CLUSTER as usize];
                image.read_exact_at(&mut whole, cluster * CLUSTER)?;
                whole[(offset % CLUSTER) as usize..][..part.len()].copy_from_slice(part);
                let place = self.append(&whole)?;
                self.changed.insert(cluster, place);
            }
            offset += part.len() as u64;
        }
        Ok(())
    }

    /// Returns where the bytes are. They take whole clusters.
    fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let place = self.end;
        self.file.write_all_at(bytes, place)?;
        self.end += (bytes.len() as u64).next_multiple_of(CLUSTER);
        Ok(place)
    }

    fn append_table(&mut self, entries: &[u64]) -> io::Result<u64> {
        self.append(&entries.iter().flat_map(|entry| entry.to_be_bytes()).collect::<Vec<_>>())
    }

    /// Makes it a file that QEMU can open, in front of the one at `backing`.
    pub fn finish(mut self, backing: &Path, format: &str) -> Result<File> {
        let mut tables = BTreeMap::new();
        for (cluster, place) in &self.changed {
            let table = tables.entry(cluster / OFFSETS).or_insert(vec![0; OFFSETS as usize]);
            table[(cluster % OFFSETS) as usize] = place | COPIED;
        }
        let mut top = vec![0; self.size.div_ceil(CLUSTER * OFFSETS) as usize];
        for (index, table) in tables {
            top[index as usize] = self.append_table(&table)? | COPIED;
        }
        let top_place = self.append_table(&top)?;

        // Every cluster has one reference: the blocks that say so and their table too.
        let others = self.end / CLUSTER + 1;
        let blocks = others.div_ceil(COUNTS - 1);
        let first = self.append(&1_u16.to_be_bytes().repeat((others + blocks) as usize))?;
        let places: Vec<_> = (0..blocks).map(|block| first + block * CLUSTER).collect();
        let counts_place = self.append_table(&places)?;
        self.file.set_len(self.end)?;

        let (name, name_place) = (backing.as_os_str().as_bytes(), 512_u64);
        let header: [&[u8]; 16] = [
            b"QFI\xfb",
            &2_u32.to_be_bytes(),
            &name_place.to_be_bytes(),
            &(name.len() as u32).to_be_bytes(),
            &CLUSTER_BITS.to_be_bytes(),
            &self.size.to_be_bytes(),
            &[0; 4], // No encryption.
            &(top.len() as u32).to_be_bytes(),
            &top_place.to_be_bytes(),
            &counts_place.to_be_bytes(),
            &1_u32.to_be_bytes(),
            &[0; 12], // No snapshots.
            &BACKING_FORMAT.to_be_bytes(),
            &(format.len() as u32).to_be_bytes(),
            format.as_bytes(),
            &[0; 16], // Padding, and the end of the extensions.
        ];
        self.file.write_all_at(&header.concat(), 0)?;
        self.file.write_all_at(name, name_place)?;
        Ok(self.file)
    }
}

/// How many of the `len` bytes from `offset` lie in its cluster.
fn within_cluster(offset: u64, len: usize) -> usize {
    len.min((CLUSTER - offset % CLUSTER) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_across_clusters_are_read_back_and_never_reach_the_image() {
        let (image, old) = (tempfile::tempfile().unwrap(), vec![7; 4 * CLUSTER as usize]);
        image.write_all_at(&old, 0).unwrap();
        let (mut overlay, mut expected) = (Overlay::new(4 * CLUSTER).unwrap(), old.clone());
        for (offset, len, byte) in [(CLUSTER - 3, CLUSTER as usize + 9, 1), (2 * CLUSTER, 2, 2)] {
            overlay.write(&image, offset, &vec![byte; len]).unwrap();
            expected[offset as usize..][..len].fill(byte);
        }
        let mut found = vec![0; old.len()];
        overlay.read(&image, 0, &mut found).unwrap();
        assert!(found == expected);
        image.read_exact_at(&mut found, 0).unwrap();
        assert!(found == old);
    }
}
