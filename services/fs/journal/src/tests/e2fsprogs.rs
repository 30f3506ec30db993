//! Journals that debugfs writes are replayed here, and those written here by e2fsck.

use std::{format, fs};

use tempfile::NamedTempFile;

use super::*;
use crate::host::e2fsprogs;

/// Where the tests' blocks begin, in free space.
const FREE: u64 = 3800;

struct Image {
    file: NamedTempFile,
    size: usize,
    runs: Vec<Run>,
}

impl Image {
    fn new(size: usize, features: &str) -> Self {
        let mut this = Self { file: NamedTempFile::new().unwrap(), size, runs: Vec::new() };
        this.file.as_file().set_len(4096 * size as u64).unwrap();
        this.run("mke2fs", &["-qF", "-t", "ext4", "-b", &size.to_string(), "-O", features]);
        let blocks = this.run("debugfs", &["-R", "blocks <8>"]);
        let numbers = blocks.lines().next().unwrap().split_whitespace();
        this.runs = numbers.map(|start| Run { start: start.parse().unwrap(), len: 1 }).collect();
        this
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let path = self.file.path().to_str().unwrap();
        let (succeeded, output) = e2fsprogs(program, &[arguments, &[path]].concat()).unwrap();
        assert!(succeeded, "{program}: {output}");
        output
    }

    fn debug(&self, commands: &str) {
        let script = NamedTempFile::new().unwrap();
        fs::write(&script, commands).unwrap();
        self.run("debugfs", &["-w", "-f", script.path().to_str().unwrap()]);
    }

    fn mount(&self) -> Mounted {
        let image = fs::read(&self.file).unwrap();
        Mounted::with_runs(image, self.size, &self.runs, 4096, Replay::ToDisk).unwrap()
    }

    fn free_space(&self, image: &[u8]) -> Vec<u8> {
        image[FREE as usize * self.size..].to_vec()
    }

    fn replayed_by_e2fsck(&self) -> Vec<u8> {
        let output = self.run("e2fsck", &["-y", "-E", "journal_only"]);
        assert!(output.contains("recovering journal") && !output.contains("orrupt"), "{output}");
        self.free_space(&fs::read(&self.file).unwrap())
    }
}

/// Every third needs escaping.
fn contents(size: usize, number: u64) -> Vec<u8> {
    let head = if number.is_multiple_of(3) { MAGIC } else { [1; 4] };
    [&head[..], &vec![number as u8 | 1; size - 4]].concat()
}

#[test]
fn what_debugfs_writes_is_replayed_as_e2fsck_replays_it() {
    for (size, features, open) in [
        (1024, "^64bit,^metadata_csum", "jo"),
        (4096, "64bit,^metadata_csum", "jo"),
        (1024, "^64bit,^metadata_csum", "jo -c"),
        (1024, "^64bit,metadata_csum", "jo -c -v 2"),
        (2048, "64bit,metadata_csum", "jo -c -v 2"),
        (1024, "^64bit,metadata_csum", "jo -c -v 3"),
        (4096, "64bit,metadata_csum", "jo -c -v 3"),
    ] {
        let (image, source) = (Image::new(size, features), NamedTempFile::new().unwrap());
        let blocks = (0..200).flat_map(|number| contents(size, number));
        fs::write(&source, blocks.collect::<Vec<_>>()).unwrap();
        let from = source.path().display();
        // With version 1 checksums, it sums revocations too, which no replay does.
        let revoke = if open == "jo -c" { "-b 3990" } else { "-r 3801,3802" };
        image.debug(&format!(
            "{open}\njw -b 3800-3950 {from}\njw {revoke} {from}\njw -b 3802,3803 {from}\n\
             jw -b 3804 -c {from}\njc\n"
        ));
        let ours = image.mount();
        assert_eq!(ours.replayed, 3, "{features} {open}");
        let replayed = image.free_space(&ours.image());
        assert!(replayed[150 * size..][..size] == contents(size, 150), "{features} {open}");
        assert!(replayed == image.replayed_by_e2fsck(), "{features} {open}");
    }
}

#[test]
fn e2fsck_replays_a_log_that_has_wrapped() {
    for (size, features, format) in [
        (1024, "^64bit,^metadata_csum", PLAIN),
        (2048, "64bit,^metadata_csum", Format { wide: true, ..PLAIN }),
        (1024, "^64bit,metadata_csum", Format { wide: false, ..MODERN }),
        (4096, "64bit,metadata_csum", MODERN),
    ] {
        let image = Image::new(size, features);
        image.debug("feature needs_recovery\n");
        let mut it = image.mount();
        let mut writer = it.start(format);
        let mut wanted = vec![0; (4096 - FREE as usize) * size];
        // The fourth does not fit, so it follows a checkpoint and goes round the end.
        for round in 0..5 {
            for (index, block) in (0..290).zip(wanted.chunks_mut(size)) {
                block.copy_from_slice(&contents(size, index + round));
                it.store.modify(FREE + index).unwrap().copy_from_slice(block);
            }
            it.store.commit(&mut writer).unwrap();
        }
        // These keep what the checkpoint wrote.
        for (index, block) in (0..270).zip(wanted.chunks_mut(size)) {
            block.copy_from_slice(&contents(size, index + 2));
            it.store.forget(FREE + index);
        }
        it.store.commit(&mut writer).unwrap();
        fs::write(&image.file, it.image()).unwrap();
        assert!(image.free_space(&image.mount().image()) == wanted, "{features}");
        assert!(image.replayed_by_e2fsck() == wanted, "{features}");
    }
}
