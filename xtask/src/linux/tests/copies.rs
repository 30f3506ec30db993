//! What make is given, what it is spared, and what is made of its output.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::{assert_fails, tree, write};
use crate::linux::files::{self, Inputs};
use crate::linux::{Recipe, history, output};
use crate::system::At;
use crate::{host, tools};

fn inputs(folders: &[&Path]) -> Result<Inputs> {
    let at = |folder: &&Path| At { value: folder.to_path_buf(), origin: "s.toml:7".into() };
    let recipe = Recipe { sources: folders.iter().map(at).collect(), ..Recipe::default() };
    Inputs::read_from(tree(&[("arch/tessera/Kconfig", "")]).path(), &recipe)
}

fn time(path: &Path) -> SystemTime {
    path.metadata().unwrap().modified().unwrap()
}

fn set_time(path: &Path, seconds: u64) {
    File::open(path)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        .unwrap();
}

/// The `obj-y` and `foo-y` that Kbuild would see for a driver with this makefile.
fn built_in(name: &str, text: &str) -> Result<String> {
    let top = tree(&[(&format!("driver/{name}"), text)]);
    files::sync(&top.path().join("copy"), &inputs(&[&top.path().join("driver")])?.external)?;
    let kbuild = "obj-y :=\nobj-m :=\nsrc := copy/driver\nKERNELRELEASE := 6.12\nfirst:\n\
        include $(src)/Kbuild\nfirst:\n\t@echo $(obj-y) / $(obj-m) / $(foo-y)\n";
    write(top.path(), &[("Makefile", kbuild)]);
    let mut make = tools::program("make", "make")?;
    Ok(host::output(make.env_remove("MAKELEVEL").current_dir(&top))?.trim().to_owned())
}

#[test]
fn an_ordinary_module_is_built_in() {
    let two_faced = "ifneq ($(KERNELRELEASE),)\nobj-m := foo.o\nelse\nall:\n\tfalse\nendif";
    for (name, text, expected) in [
        ("Kbuild", "obj-m += foo.o bar/", "foo.o bar/ / /"),
        ("Makefile", "obj-m += foo.o\nall:\n\tfalse\n", "foo.o / /"),
        ("Makefile", two_faced, "foo.o / /"),
        ("Makefile", "obj-m = foo.o\nfoo-y := a.o\nfoo-m := b.o", "foo.o / / a.o b.o"),
        ("Kbuild", "obj-$(CONFIG_FOO) += foo.o", "foo.o / /"),
        ("Kbuild", "obj-y += foo.o\nobj-$(CONFIG_BAR) += bar.o", "foo.o / /"),
    ] {
        assert_eq!(built_in(name, text).unwrap(), expected, "{text}");
    }
    assert_fails(built_in("Makefile", "all:\n"), "adds nothing to obj-m");
}

#[test]
fn only_a_drivers_source_decides_its_key() {
    let top = tree(&[("Kbuild", "obj-m += a.o"), ("a.c", "")]);
    let key = || inputs(&[top.path()]).unwrap().key();
    let first = key();
    write(top.path(), &[("a.o", ""), ("a.mod.c", ""), ("a.ko", ""), (".git/HEAD", "")]);
    symlink(".", top.path().join("itself")).unwrap();
    assert_eq!(key(), first);
    write(top.path(), &[("include/a.h", "")]);
    assert_ne!(key(), first);
}

#[test]
fn folders_of_one_name_stay_apart_and_a_repeated_one_counts_once() {
    let top = tree(&[("a/my src/Kbuild", ""), ("b/my src/Kbuild", "")]);
    let [a, b] = ["a/my src", "b/my src"].map(|name| top.path().join(name));
    let list = &inputs(&[&a, &b, &a]).unwrap().external[Path::new("Kbuild")];
    assert_eq!(list, b"obj-y += my_src/\nobj-y += my_src_/\n");
}

#[test]
fn syncing_touches_only_what_changed() {
    let copy = tree(&[("same", "1"), ("edited", "1"), ("gone/a", ""), ("flips/a", "")]);
    set_time(&copy.path().join("same"), 0);
    let wanted = tree(&[("same", "1"), ("edited", "2"), ("new/a", ""), ("flips", "")]);
    let wanted = files::read(wanted.path()).unwrap();
    files::sync(copy.path(), &wanted).unwrap();
    assert_eq!(files::read(copy.path()).unwrap(), wanted);
    assert_eq!(time(&copy.path().join("same")), SystemTime::UNIX_EPOCH);
    assert!(!copy.path().join("gone").exists());
}

#[test]
fn an_object_is_spared_only_if_its_files_and_symbols_are_as_they_were() {
    let top = tree(&[
        ("history/first", "CONFIG_USB=y\nCONFIG_DEBUG=y\n"),
        ("history/second", "CONFIG_DEBUG=y\n"),
        ("old.h", ""),
        ("new.h", ""),
    ]);
    let path = |name: &str| top.path().join(name);
    for (name, seconds) in
        [("old.h", 1), ("history/first", 10), ("history/second", 20), ("new.h", 25)]
    {
        set_time(&path(name), seconds);
    }
    let cases = [
        ("back", 15, "old.h", "old.h", "USB", true),
        ("setting", 15, "old.h", "old.h", "DEBUG", false),
        ("header", 15, "old.h", "new.h", "USB", false),
        ("source", 15, "new.h", "old.h", "USB", false),
        ("lost", 15, "old.h", "lost.h", "USB", false),
        ("between", 22, "old.h", "old.h", "USB", false),
        ("unknown", 5, "old.h", "old.h", "USB", false),
    ];
    for (name, made, source, header, symbol, _) in cases {
        let notes = format!(
            "savedcmd_{name}.o := gcc\n\nsource_{name}.o := {source}\n\ndeps_{name}.o := \\\n  \
             {header} \\\n    $(wildcard include/config/{symbol}) \\\n\n{name}.o: $(deps_{name}.o)\n"
        );
        write(top.path(), &[(&format!("d/{name}.o"), ""), (&format!("d/.{name}.o.cmd"), &notes)]);
        set_time(&path(&format!("d/{name}.o")), made);
    }
    history::adopt(&path("history"), top.path(), "CONFIG_USB=y\n").unwrap();
    for (name, .., spared) in cases {
        assert_eq!(time(&path(&format!("d/{name}.o"))) > time(&path("new.h")), spared, "{name}");
    }
}

#[test]
fn a_compile_error_names_the_users_own_file_and_line() {
    let top = tree(&[("edu/Kbuild", "")]);
    let folder = top.path().canonicalize().unwrap().join("edu");
    let said = "  CC      mm/slub.o\nmm/slub.c:1: warning: theirs\n  CC      external/edu/edu.o\n\
        /view/external/edu/edu.c:3:1: error: mine\nmake[1]: *** [Makefile:9: .] Error 2\n";
    let mut make = Command::new("sh");
    make.args(["-c", "printf %s \"$0\"; exit 2", said]);
    let (log, places) = (top.path().join("log"), inputs(&[&folder]).unwrap().places);
    let error = output::follow(make, &log, "/view".as_ref(), &places).unwrap_err().to_string();
    let (folder, lines) = (folder.display(), Vec::from_iter(error.lines()));
    assert_eq!(lines[0], format!("s.toml:7: {folder} does not build:"));
    assert_eq!(lines[1..lines.len() - 1], [format!("{folder}/edu.c:3:1: error: mine")]);
    assert_eq!(fs::read_to_string(log).unwrap(), said);
}
