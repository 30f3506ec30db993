//! Any change to Linux outside our architecture fails the build.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tempfile::TempDir;

use super::{assert_fails, tree, write};
use crate::linux::files::{self, Inputs};
use crate::linux::source::{NAME, Source};
use crate::linux::{Recipe, pristine, workshop};
use crate::{host, tools};

/// A small Linux, packed as Debian packs it, and unpacked again.
fn source() -> (TempDir, Source) {
    let linux = tree(&[
        ("Makefile", "all:\n"),
        ("arch/Kconfig", ""),
        ("drivers/a.c", "int a;\n"),
        ("include/linux/list.h", ""),
    ]);
    symlink("a.c", linux.path().join("drivers/link.c")).unwrap();
    let scratch = tree(&[]);
    let path = |name: &str| scratch.path().join(name);
    let mut archive = tar::Builder::new(File::create(path("source.tar")).unwrap());
    archive.follow_symlinks(false);
    archive.append_dir_all(NAME, linux.path()).unwrap();
    archive.finish().unwrap();
    host::output(tools::program("xz", "xz-utils").unwrap().arg("-0").arg(path("source.tar")))
        .unwrap();
    let mut package = tar::Builder::new(File::create(path("package.tar")).unwrap());
    package.append_path_with_name(path("source.tar.xz"), format!("usr/src/{NAME}.tar.xz")).unwrap();
    package.finish().unwrap();
    let source = Source::unpack_at(&path("package.tar"), &path("unpacked")).unwrap();
    (scratch, source)
}

#[test]
fn every_kind_of_change_is_named() {
    fn relink(top: &Path) {
        fs::remove_file(top.join("drivers/link.c")).unwrap();
        symlink("b.c", top.join("drivers/link.c")).unwrap();
    }
    fn allow_running(top: &Path) {
        fs::set_permissions(top.join("Makefile"), fs::Permissions::from_mode(0o755)).unwrap();
    }
    type Change = fn(&Path);
    let changes: [(Change, &str); 7] = [
        (|top| write(top, &[("drivers/a.c", "int a, b;\n")]), "drivers/a.c differs"),
        (|top| fs::remove_file(top.join("drivers/a.c")).unwrap(), "drivers/a.c is missing"),
        (|top| fs::remove_dir_all(top.join("include")).unwrap(), "linux/list.h is missing"),
        (|top| write(top, &[("drivers/.b.c", "")]), "drivers/.b.c has been added"),
        (|top| write(top, &[("arch/other/Kconfig", "")]), "arch/other/Kconfig has been added"),
        (relink, "drivers/link.c differs"),
        (allow_running, "Makefile differs"),
    ];
    for (change, expected) in changes {
        let (_scratch, source) = source();
        source.check().unwrap();
        change(&source.top());
        assert_fails(source.check(), expected);
        assert_fails(source.check(), expected);
    }
}

#[test]
fn a_change_that_keeps_the_size_and_time_is_found() {
    let (_scratch, source) = source();
    let path = source.top().join("drivers/a.c");
    let before = path.metadata().unwrap();
    // The time of change moves in ticks.
    while crate::cache::version(&path.metadata().unwrap()) == crate::cache::version(&before) {
        fs::write(&path, "int b;\n").unwrap();
        File::open(&path).unwrap().set_modified(before.modified().unwrap()).unwrap();
    }
    assert_fails(source.check(), "drivers/a.c differs");
}

#[test]
fn the_archive_is_read_only_after_a_file_is_touched() {
    let (scratch, source) = source();
    let (package, away) = (scratch.path().join("package.tar"), scratch.path().join("away"));
    fs::rename(&package, &away).unwrap();
    source.check().unwrap();
    write(&source.top(), &[("drivers/a.c", "int a;\n")]);
    assert_fails(source.check(), "cannot read");
    fs::rename(&away, &package).unwrap();
    source.check().unwrap();
    fs::remove_file(package).unwrap();
    source.check().unwrap();
}

#[test]
fn the_view_holds_only_links_and_our_folders() {
    let (_scratch, source) = source();
    let view = tree(&[("arch/tessera/Kconfig", ""), ("external/Kbuild", "")]);
    let (view, debian) = (view.path(), source.top());
    workshop::link_tree(&debian, view).unwrap();
    pristine::check_view(view, &debian).unwrap();
    fs::remove_file(view.join("Makefile")).unwrap();
    assert_fails(pristine::check_view(view, &debian), "Makefile is missing");
    write(view, &[("Makefile", "all:\n"), ("arch/extra", "")]);
    assert_fails(pristine::check_view(view, &debian), "Makefile has been replaced");
    assert_fails(pristine::check_view(view, &debian), "arch/extra has been added");
}

#[test]
fn the_overlay_has_nothing_for_the_rest_of_linux() {
    let ours = [("arch/tessera/Kconfig", ""), ("base/Cargo.toml", ""), ("COPYING", "")];
    let read = |overlay: &TempDir| Inputs::read_from(overlay.path(), &Recipe::default());
    assert_eq!(
        Vec::from_iter(read(&tree(&ours)).unwrap().architecture.keys()),
        [Path::new("Kconfig")]
    );
    for stray in ["arch/arm64/Kconfig", "arch/Kconfig", "drivers/nvme/host/pci.c", "Makefile"] {
        let overlay = tree(&[&ours[..], &[(stray, "")]].concat());
        assert_fails(read(&overlay), &format!("{stray} lies outside arch/tessera"));
    }
}

#[test]
fn no_header_of_ours_hides_one_of_linux() {
    let (_scratch, source) = source();
    let check = |header| {
        pristine::check_headers(&files::read(tree(&[(header, "")]).path())?, &source.top())
    };
    check("include/asm/list.h").unwrap();
    assert_fails(check("include/linux/list.h"), "would hide Linux's include/linux/list.h");
    assert_fails(check("include/uapi/linux/list.h"), "would hide Linux's include/linux/list.h");
}
