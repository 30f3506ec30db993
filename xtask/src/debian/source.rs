//! The upstream source that Debian builds a package from.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

use super::apt::Apt;
use super::{Package, RELEASE};
use crate::{cache, host, tools};

/// A source package, whose `sha256` is that of its upstream archive. It keeps the version that it first got.
pub fn fetch(name: &str) -> Result<Package> {
    let record = cache::entry("selections", &format!("{RELEASE}-source-{name}.json"), |record| {
        Ok(fs::write(record, serde_json::to_vec(&Apt::for_sources()?.fetch_source(name)?)?)?)
    })?;
    Ok(serde_json::from_slice(&fs::read(record)?)?)
}

/// Makes `folder` the top of its source. Debian's own changes are not applied.
pub fn unpack(package: &Package, folder: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(folder.parent().context("the folder is the root")?)?;
    tar::Archive::new(File::open(package.files()?)?).unpack(&scratch)?;
    let top = fs::read_dir(&scratch)?.next().context("the archive is empty")??;
    Ok(fs::rename(top.path(), folder)?)
}

/// Writes the tar in a `.tar.gz` or a `.tar.xz`.
pub(super) fn decompress(archive: &Path, tar: &Path) -> Result<()> {
    let mut tar = File::create(tar)?;
    if archive.extension().is_some_and(|it| it == "gz") {
        let mut bytes = flate2::read::GzDecoder::new(File::open(archive)?);
        return Ok(std::io::copy(&mut bytes, &mut tar).map(drop)?);
    }
    let mut xz = tools::program("xz", "xz-utils")?;
    host::output(xz.args(["--decompress", "--stdout"]).arg(archive).stdout(tar)).map(drop)
}
