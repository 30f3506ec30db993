//! Debian's source of Linux, unpacked once.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::board::Arch;
use crate::debian::{Package, Selection};
use crate::{cache, host, tools};

/// The package, and the top folder of the archive in it.
const NAME: &str = "linux-source-6.12";

pub fn package() -> Result<Package> {
    let packages = Selection::new(Arch::host()?, [NAME]).backports().alone().fetch()?;
    packages.into_iter().next().with_context(|| format!("Debian has no {NAME}"))
}

/// The top of the tree.
pub fn unpack(package: &Package) -> Result<PathBuf> {
    let entry = cache::entry("linux-source", &package.sha256[..24], |folder| {
        host::note(format_args!("unpacking Linux {}", package.version));
        with_archive(package, |archive| Ok(tar::Archive::new(archive).unpack(folder)?))
    })?;
    Ok(entry.join(NAME))
}

/// Gives `consume` the source as an uncompressed tar.
fn with_archive<T>(
    package: &Package,
    consume: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    let mut files = tar::Archive::new(File::open(package.files()?)?);
    let wanted = |path: &Path| path.ends_with(format!("{NAME}.tar.xz"));
    let member =
        files.entries_with_seek()?.flatten().find(|it| it.path().is_ok_and(|it| wanted(&it)));
    let member = member.with_context(|| format!("{NAME} holds no source"))?;

    let mut xz = tools::program("xz", "xz-utils")?;
    xz.args(["--decompress", "--threads=0"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut xz = xz.spawn().context("cannot run xz")?;
    let (mut input, output) = xz.stdin.take().zip(xz.stdout.take()).context("xz has no pipes")?;
    let (start, len) = (member.raw_file_position(), member.size());
    let mut packed = File::open(package.files()?)?;
    io::Seek::seek(&mut packed, io::SeekFrom::Start(start))?;
    // If it fails, so does xz.
    std::thread::spawn(move || io::copy(&mut packed.take(len), &mut input));
    let mut output = io::BufReader::with_capacity(1 << 16, output);
    let result =
        consume(&mut output).and_then(|it| Ok(io::copy(&mut output, &mut io::sink()).map(|_| it)?));
    drop(output);
    let status = xz.wait()?;
    let result = result?;
    ensure!(status.success(), "xz failed ({status})");
    Ok(result)
}
