//! procfs, sysfs and devices.

use super::*;

#[test]
fn a_descriptor_link_reaches_a_file_with_no_name() {
    let c = Client::new(&["proc/", "f"]);
    c.mount("proc", "proc", "").unwrap();
    let (reader, writer) = c.pipe(OpenFlags::empty());
    c.peers.state().descriptors = vec![reader, writer, c.open("f", OpenFlags::empty()).unwrap()];
    c.fs.unlink(c.at, b"f", false).unwrap();
    c.symlink("/dev/stdout", "/proc/self/fd/1");
    let flags = OpenFlags::WRITE_ONLY | OpenFlags::CREATE | OpenFlags::TRUNCATE;
    c.write(c.open("/dev/stdout", flags).unwrap(), "hello").unwrap();
    assert_eq!(c.read(c.open("/proc/7/fd/0", OpenFlags::empty()).unwrap(), 9).unwrap(), "hello");
    assert!(c.read_link("/proc/self/fd/0").unwrap().starts_with("pipe:["));
    assert_eq!(c.read_link("/proc/self/fd/2").unwrap(), "/f (deleted)");
    assert_eq!(c.list("/proc/self/fd"), ["0", "1", "2"]);
    assert_eq!(c.list("/proc").last().unwrap(), "7");
    assert_eq!(c.read_link("/proc/self/fd/../exe").unwrap(), "/bin/sh");
    for missing in ["/proc/8", "/proc/07", "/proc/7/fd/3", "/proc/7/cwd"] {
        assert_eq!(c.inode(missing), Err(Errno::ENOENT), "{missing}");
    }
    c.peers.state().secretive = true;
    assert_eq!(c.read_link("/proc/7/task/7/exe"), Err(Errno::EACCES));
}

#[test]
fn a_generated_file_can_be_read_in_pieces() {
    let c = Client::new(&["sys/"]);
    c.mount("sys", "sysfs", "").unwrap();
    let file = c.open("/sys/devices/system/cpu/online", OpenFlags::empty()).unwrap();
    assert_eq!([(); 3].map(|()| c.read(file, 1).unwrap()), ["0", "\n", ""]);
}

#[test]
fn terminals_come_and_go() {
    let c = Client::new(&[]);
    c.peers.state().nodes = vec!["tty", "pts/0"];
    c.mount("/dev", "devtmpfs", "").unwrap();
    c.fs.make_directory(c.at, b"/dev/pts", 0o755).unwrap();
    c.mount("/dev/pts", "devpts", "gid=5,mode=620,ptmxmode=666").unwrap();
    assert_eq!(c.stat("/dev/pts/0").map(|stat| (stat.mode, stat.gid)), Ok((0o20620, 5)));
    c.peers.state().nodes = vec!["tty", "pts/1"];
    assert_eq!(c.list("/dev/pts"), ["ptmx", "1"]);
    let terminal = c.open("/dev/tty", OpenFlags::READ_WRITE).unwrap();
    assert_eq!(c.peers.state().open_devices, 1);
    c.fs.close(terminal).unwrap();
    assert_eq!(c.peers.state().open_devices, 0);
    let full = c.open("/dev/full", OpenFlags::READ_WRITE).unwrap();
    assert_eq!(c.read(full, 40_000), Ok("\0".repeat(40_000)));
    assert_eq!(c.write(full, "x"), Err(Errno::ENOSPC));
}
