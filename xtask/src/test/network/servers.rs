//! Debian's servers in the guest, and the host's own clients.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::guest::serve;
use super::transfer::chunk;
use crate::host::output;
use crate::options::{Addition, Options};
use crate::tools::clients;

/// Writes four megabytes to the file `blob` in `folder`.
fn blob(folder: &Path) -> Result<(PathBuf, Vec<u8>)> {
    let (path, bytes) = (folder.join("blob"), (0..100).map(chunk).collect::<Vec<_>>().concat());
    fs::write(&path, &bytes)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644))?;
    Ok((path, bytes))
}

fn same(what: &str, actual: impl AsRef<[u8]>, expected: impl AsRef<[u8]>) -> Result<()> {
    let (actual, expected) = (actual.as_ref(), expected.as_ref());
    let start = actual[..actual.len().min(200)].escape_ascii();
    ensure!(actual == expected, "{what} is wrong: {} bytes, from `{start}`", actual.len());
    Ok(())
}

pub fn nginx(mut options: Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (host, bytes) = blob(folder.path())?;
    options.contents.add.push(Addition { host, guest: "/var/www/html/blob".into() });
    serve(options, 80, |port| {
        let curl = |arguments: &[&str], page: &str| {
            let mut curl = clients::command("curl")?;
            curl.args([
                "--disable",
                "--noproxy",
                "*",
                "--silent",
                "--show-error",
                "--max-time",
                "120",
            ]);
            curl.args(arguments).arg(format!("http://127.0.0.1:{port}/{page}"));
            output(curl.current_dir(&folder))
        };
        let file = |name: &str| fs::read(folder.path().join(name));
        let welcome = curl(&[], "")?;
        ensure!(
            welcome.contains("<title>Welcome to nginx!</title>"),
            "the first page is {welcome}"
        );
        same("a missing page", curl(&["-o", "none", "-w", "%{http_code}"], "none")?, "404")?;
        curl(&["-o", "whole"], "blob")?;
        same("the file", file("whole")?, &bytes)?;
        curl(&["-o", "part", "--range", "1000000-1999999"], "blob")?;
        same("a range", file("part")?, &bytes[1_000_000..2_000_000])?;
        same("200 pages on one connection", curl(&[], "?[1-200]")?, welcome.repeat(200))?;
        let apart = curl(&["--header", "Connection: close"], "?[1-200]")?;
        same("200 pages on as many connections", apart, welcome.repeat(200))?;
        curl(&["--parallel", "--parallel-immediate", "-o", "copy#1"], "blob?[1-4]")?;
        (1..=4).try_for_each(|n| same("a parallel copy", file(&format!("copy{n}"))?, &bytes))
    })
}

pub fn redis(options: Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, bytes) = blob(folder.path())?;
    serve(options, 6379, |port| {
        let client = |name: &str, arguments: &str| {
            let mut client = clients::command(name)?;
            client.args(["-h", "127.0.0.1", "-p", &port.to_string()]).args(arguments.split(' '));
            anyhow::Ok(client)
        };
        let ask = |arguments| output(&mut client("redis-cli", arguments)?);
        for arguments in ["-n 3000", "-n 16000 -P 16"] {
            let arguments = format!("--csv -c 8 -t set,get,incr,lpush {arguments}");
            let report = output(&mut client("redis-benchmark", &arguments)?)?;
            ensure!(report.lines().count() == 5, "redis-benchmark reported {report}");
        }
        // Every request was carried out, and only once.
        same("the counter", ask("get counter:__rand_int__")?, "19000\n")?;
        same("the list's length", ask("llen mylist")?, "19000\n")?;
        let stored = client("redis-cli", "-x set blob")?.stdin(fs::File::open(&path)?).output()?;
        same("the answer to a large value", stored.stdout, "OK\n")?;
        let fetched = client("redis-cli", "--raw get blob")?.stdin(Stdio::null()).output()?;
        same("the large value", fetched.stdout, [&bytes[..], b"\n"].concat())
    })
}

/// Writes a script that runs `command`, since that is how scp is told which ssh to use.
fn write_script(path: &Path, command: &Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let quote = |word: &std::ffi::OsStr| {
        format!("'{}' ", String::from_utf8_lossy(word.as_bytes()).replace('\'', r"'\''"))
    };
    fs::write(path, format!("#!/bin/sh\nexec {}\"$@\"\n", words.map(quote).collect::<String>()))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

pub fn ssh(mut options: Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, (_, bytes)) = (|name: &str| folder.path().join(name), blob(folder.path())?);
    for key in ["user", "host"] {
        let arguments = ["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"];
        output(clients::command("ssh-keygen")?.args(arguments).arg(path(key)))?;
    }
    options.contents.add.extend([
        Addition { host: path("user.pub"), guest: "/root/.ssh/authorized_keys".into() },
        Addition { host: path("host"), guest: "/etc/ssh/ssh_host_ed25519_key".into() },
    ]);
    fs::write(path("known"), format!("guest {}", fs::read_to_string(path("host.pub"))?))?;
    let mut ssh = clients::command("ssh")?;
    // With a file of its own, ssh reads neither the user's configuration nor the system's.
    write_script(&path("ssh"), ssh.args(["-F", "config"]))?;
    serve(options, 22, |port| {
        let settings = "HostName 127.0.0.1\nHostKeyAlias guest\nUser root\nBatchMode yes\n\
            IdentityFile user\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile known\n\
            GlobalKnownHostsFile /dev/null\nStrictHostKeyChecking yes\nLogLevel ERROR\n";
        fs::write(path("config"), format!("{settings}Port {port}\n"))?;
        let ssh = |arguments: &[&str]| {
            output(Command::new("sh").arg("ssh").args(arguments).current_dir(&folder))
        };
        let scp = |from, to| {
            let mut scp = clients::command("scp")?;
            output(scp.args(["-q", "-S", "./ssh", from, to]).current_dir(&folder))
        };
        let who = ssh(&["guest", "echo \"$USER ${SSH_CONNECTION#* * }\""])?;
        same("the session", who, "root 10.0.2.15 22\n")?;
        same("the terminal", ssh(&["-tt", "guest", "tty"])?, "/dev/pts/0\r\n")?;
        scp("blob", "guest:/tmp/blob")?;
        let sum = format!("{:x}  /tmp/blob\n", Sha256::digest(&bytes));
        same("the guest's checksum", ssh(&["guest", "sha256sum /tmp/blob"])?, sum)?;
        scp("guest:/tmp/blob", "back")?;
        same("the copy that came back", fs::read(path("back"))?, &bytes)
    })
}
