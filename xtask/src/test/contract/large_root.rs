//! A root that is paged in from a disk.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Result, ensure};
use tar::{EntryType, Header};

use super::disks::{holds_the_note, partitioned};
use super::refusals::run_system;
use super::{add, disk, sh};
use crate::board::Board;
use crate::cli::FAILED;
use crate::options::Contents;
use crate::root::Root;
use crate::test::disk::image::{EXT4, Image, MIB};
use crate::test::disk::partitions::Table;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

const ON_DISK: &str = "--root-in=disk";
const MAKING: &str = "putting the root";

/// The bare command runs only the first.
pub const CASES: &[Case] = cases![
    a_root_is_the_same_on_a_disk_as_in_ram,
    a_root_may_be_larger_than_ram,
    changes_to_the_root_are_discarded,
    an_edit_rebuilds_the_image_and_an_addition_does_not,
    the_users_disk_is_mounted_beside_it,
    devices_are_found_when_it_is_in_ram,
];

pub const TESSERA_ONLY: &[Case] = cases![a_systems_programs_start_from_it];

/// A tar of a root with a shell, and in `/kinds` a node of each kind with an owner and a time.
fn varied_root(target: &Target, path: &Path) -> Result<()> {
    let busybox = Root::assemble(target.board.arch(), &Contents::default(), Default::default())?
        .tree
        .read("/bin/busybox")?;
    let mut tar = tar::Builder::new(File::create(path)?);
    let long = "far/".repeat(20);
    let nodes: [(&str, EntryType, u32, &str, &[u8]); 11] = [
        ("bin/busybox", EntryType::Regular, 0o755, "", &busybox),
        ("bin/sh", EntryType::Symlink, 0o777, "busybox", b""),
        ("kinds", EntryType::Directory, 0o3751, "", b""),
        ("kinds/file", EntryType::Regular, 0o4754, "", &[7; 10_000]),
        ("kinds/empty", EntryType::Regular, 0o600, "", b""),
        ("kinds/hard", EntryType::Link, 0, "kinds/file", b""),
        ("kinds/long", EntryType::Symlink, 0o777, &long, b""),
        ("kinds/character", EntryType::Char, 0o620, "", b""),
        ("kinds/block", EntryType::Block, 0o660, "", b""),
        ("kinds/fifo", EntryType::Fifo, 0o644, "", b""),
        ("kinds/folder", EntryType::Directory, 0o700, "", b""),
    ];
    for (index, (name, kind, mode, link, bytes)) in (0..).zip(nodes) {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(index * 10_000);
        header.set_gid(index * 11_000);
        header.set_mtime(1_000_000_000 + index);
        header.set_size(bytes.len() as u64);
        header.set_device_major(240)?;
        header.set_device_minor(300)?;
        header.set_link_name_literal(link)?;
        tar.append_data(&mut header, name, bytes)?;
    }
    Ok(tar.finish()?)
}

fn a_root_is_the_same_on_a_disk_as_in_ram(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (root, added) = (folder.path().join("root.tar"), folder.path().join("added"));
    varied_root(target, &root)?;
    fs::create_dir_all(added.join("folder/inner"))?;
    fs::write(added.join("hard"), "no longer a link")?;
    fs::set_permissions(added.join("folder"), Permissions::from_mode(0o705))?;
    symlink("file", added.join("fifo"))?;

    let options = [&*format!("--rootfs={}", root.display()), &add(&added, "/kinds")];
    // Linux brings a `/root` of its own to a root in RAM.
    let script = r#"ls -A / | grep -vx root; cd /kinds; stat -c '%n %F %a %u %g %Y' . folder folder/inner
        stat -c '%N %F %a %u %g %Y %h %s %t %T' file empty hard long character block fifo
        md5sum file hard; [ "$(stat -f -c %t /)" = ef53 ]"#;
    let in_ram = sh(target, &options, script)?;
    let listing = &in_ram.gives(1, &in_ram.stdout)?.stdout;
    ensure!(String::from_utf8_lossy(listing).contains("4754 30000 33000 1000000003 1 10000"));
    sh(target, &[options[0], options[1], ON_DISK], script)?.gives(0, listing).map(drop)
}

fn a_root_may_be_larger_than_ram(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = File::create(folder.path().join("large"))?;
    for mib in 0..300 {
        file.write_all_at(format!("{mib:3}\n").repeat(MIB as usize / 4).as_bytes(), mib * MIB)?;
    }
    // QEMU's SD card would take minutes over all of it.
    let step = if target.board == Board::Pi4 { 50 } else { 1 };
    let script = format!(
        "for mib in $(seq 0 {step} 299); do dd if=/opt/large bs=1M skip=$mib count=1 2>/dev/null |
            tail -c 4; done"
    );
    let expected: String = (0..300).step_by(step).map(|mib| format!("{mib:3}\n")).collect();
    sh(target, &["--mem=256M", &add(folder.path(), "/opt")], &script)?.gives(0, expected).map(drop)
}

fn changes_to_the_root_are_discarded(target: &Target) -> Result<()> {
    let script = "ls /etc/hosts /new 2>/dev/null; rm /etc/hosts; echo >/new; sync
        echo $(($(stat -f -c '%a * %S' /) > 4 << 30))";
    (0..2).try_for_each(|_| sh(target, &[ON_DISK], script)?.gives(0, "/etc/hosts\n1\n").map(drop))
}

fn an_edit_rebuilds_the_image_and_an_addition_does_not(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (tar, root) = (folder.path().join("root.tar"), folder.path().join("root"));
    varied_root(target, &tar)?;
    tar::Archive::new(File::open(tar)?).unpack(&root)?;
    let (note, rootfs) = (root.join("note"), format!("--rootfs={}", root.display()));
    let rebuilds = |text: &str, more: &[&str], script| {
        let outcome = sh(target, &[&[&*rootfs, ON_DISK], more].concat(), script)?;
        anyhow::Ok(outcome.gives(0, text)?.says(&[MAKING]).is_ok())
    };
    fs::write(&note, "one")?;
    ensure!(rebuilds("one", &[], "cat /note")?, "a new root had an image already");
    ensure!(!rebuilds("one", &[&add(&note, "/added")], "cat /added")?, "--add has rebuilt it");
    // The same size and time, as after `cp -p`.
    let time = fs::metadata(&note)?.modified()?;
    fs::write(&note, "two")?;
    File::open(&note)?.set_modified(time)?;
    rebuilds("two", &[], "cat /note").map(drop)
}

fn the_users_disk_is_mounted_beside_it(target: &Target) -> Result<()> {
    let image = partitioned(Table::Gpt)?;
    let script = "echo kept >/data/note; echo >/elsewhere; stat -f -c %t /";
    sh(target, &[ON_DISK, &disk(image.path())], script)?.gives(0, "ef53\n")?;
    holds_the_note(&image, 0)
}

/// QEMU puts the device tree straight after an image of over 128 MiB.
fn devices_are_found_when_it_is_in_ram(target: &Target) -> Result<()> {
    let (image, large) = (Image::whole(EXT4, 16 * MIB)?, tempfile::NamedTempFile::new()?);
    large.as_file().set_len(140 * MIB)?;
    let options = ["--root-in=ram", &add(large.path(), "/large"), &disk(image.path())];
    sh(target, &options, "echo kept >/data/note")?.gives(0, "")?;
    holds_the_note(&image, 0)
}

fn a_systems_programs_start_from_it(target: &Target) -> Result<()> {
    let run = |program: &str| {
        let system = format!("format = 1\nextends = \"phone\"\nprograms = [{program}]");
        let script = "until [ -s /told ]; do sleep 0.05; done; cat /told";
        run_system(target, &system, &[ON_DISK, "--", "sh", "-c", script])
    };
    run(r#"["/bin/sh", "-c", "echo $PPID $(stat -f -c %t /) >/told"]"#)?.gives(0, "1 ef53\n")?;
    run(r#"["/missing"]"#)?.gives(FAILED, "")?.says(&["/missing"])
}
