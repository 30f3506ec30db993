//! Damaged root archives, mount options, paths, and writes to procfs and sysfs.

use tessera_mutator::fuzz;

use super::*;

/// Every name below `folder`, each of which must lead somewhere.
fn walk(c: Client, folder: &str) -> Vec<String> {
    let mut found = Vec::new();
    for path in c.list(folder).iter().map(|name| format!("{folder}/{name}")) {
        let mut stat = Stat::default();
        // A name that is not UTF-8 has not survived the listing.
        if !path.contains(char::REPLACEMENT_CHARACTER) {
            assert_eq!(c.fs.stat(c.at, path.as_bytes(), false, &mut stat), Ok(()), "{path:?}");
            assert!(stat.links > 0 && found.len() < 10_000, "{path:?}");
        }
        if stat.mode >> 12 == 0o04 {
            found.extend(walk(c, &path));
        }
        found.push(path);
    }
    found
}

#[test]
fn an_archive_is_refused_or_gives_a_tree_in_which_each_frame_has_one_owner() {
    let index = pages::archive_index(|_| ());
    fuzz(500, |mutator| {
        let (c, mut bytes) = (Client::new(&[]), index.clone());
        mutator.overwrite(&mut bytes);
        if pages::adopt(c, bytes).is_err() {
            return false;
        }
        for path in walk(c, "/") {
            let _ = c.fs.unlink(c.at, path.as_bytes(), false);
        }
        let mut released = c.peers.state().released.clone();
        released.sort_unstable();
        assert!(released.is_sorted_by(|a, b| a < b), "{released:?}");
        assert!(released.iter().all(|frame| pages::ARCHIVE.contains(frame)), "{released:?}");
        true
    });
}

#[test]
fn mount_options_are_refused_or_give_a_file_system_that_answers() {
    let samples = [
        "size=16m,nr_inodes=4k,mode=1777,uid=1,gid=2",
        "size=50%,nr_blocks=9,huge=never,inode64",
        "gid=5,mode=620,ptmxmode=666",
        "",
    ];
    fuzz(300, |mutator| {
        let (c, kind) =
            (Client::new(&["m/", "proc/"]), *mutator.pick(&["tmpfs", "devpts", "proc"]));
        let options = mutator.rough_text(&samples);
        let Some(request) = MountRequest::new(kind.as_bytes(), 0, &options) else { return false };
        let before = c.stat("m").unwrap().device;
        let outcome = c.fs.mount(c.at, b"m", &request, b"none");
        assert_eq!(c.stat("m").unwrap().device != before, outcome.is_ok());
        assert!(matches!(outcome, Ok(()) | Err(Errno::EINVAL)), "{outcome:?}");
        c.fs.stat_fs(c.at, b"m", &mut Default::default()).unwrap();
        let _ = c.open("m/file", OpenFlags::CREATE);
        outcome.is_ok()
    });
}

#[test]
fn any_path_is_refused_or_leads_to_what_its_plain_form_does() {
    let c = Client::new(&["a/", "a/b/", "a/b/f", "proc/"]);
    c.mount("proc", "proc", "").unwrap();
    [("l", "a/b"), ("a/up", ".."), ("loop", "loop")].iter().for_each(|it| c.symlink(it.0, it.1));
    let samples = ["/a/b/../b/./f", "l/../up/a//b/", "/proc/self/task/7/../../fd", "loop/a"];
    fuzz(1000, |mutator| {
        let path = mutator.rough_text(&samples);
        let Ok(directory) = c.fs.open(c.at, &path, OpenFlags::PATH, 0) else { return false };
        let there = Client { at: At { directory, ..c.at }, ..c };
        assert_eq!(c.inode(&there.cwd().unwrap()), there.inode(""));
        c.fs.close(directory).is_ok()
    });
}

#[test]
fn a_setting_takes_all_that_is_written_to_it_or_fails() {
    let c = Client::new(&["proc/"]);
    c.mount("proc", "proc", "").unwrap();
    let mut paths = walk(c, "/proc/sys");
    paths.retain(|path| c.stat(path).unwrap().mode & 0o170200 == 0o100200);
    paths.extend(["/proc/7/comm", "/proc/7/oom_score_adj"].map(String::from));
    assert!(paths.len() > 10, "{paths:?}");
    fuzz(1000, |mutator| {
        let path = mutator.pick(&paths);
        let file = c.open(path, OpenFlags::WRITE_ONLY).unwrap();
        let text = mutator.rough_text(&["1\n", " 3", "0 2147483647\n", "-1000", "name\nrest"]);
        let written = c.fs.write(file, Lease::new(&text), CURRENT_OFFSET, IoFlags::empty());
        c.fs.close(file).unwrap();
        assert!(written.is_err() || written.is_ok_and(|it| it.0 == text.len()), "{path}");
        // The peers that keep most settings are not here, so what gets as far as them fails otherwise.
        written != Err(Errno::EINVAL)
    });
}
