//! Debian's source of Linux, unpacked once and never changed.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};

use super::pristine::Survey;
use crate::board::Arch;
use crate::debian::{Package, Selection};
use crate::{cache, host, tools};

/// The package, and the top folder of the archive in it.
pub const NAME: &str = "linux-source-6.12";
const KIND: &str = "linux-source";

pub fn package() -> Result<Package> {
    let packages = Selection::new(Arch::host()?, [NAME]).backports().alone().fetch()?;
    packages.into_iter().next().with_context(|| format!("Debian has no {NAME}"))
}

pub struct Source {
    /// The package's files, as a tar.
    files: PathBuf,
    folder: PathBuf,
}

impl Source {
    pub fn unpack(package: &Package) -> Result<Self> {
        let files = package.files()?;
        let folder = cache::entry(KIND, &package.sha256[..24], |folder| {
            host::note(format_args!("unpacking Linux {}", package.version));
            drop_other_releases()?;
            Self::unpack_at(&files, folder).map(drop)
        })?;
        Ok(Self { files, folder })
    }

    pub fn unpack_at(files: &Path, folder: &Path) -> Result<Self> {
        let source = Self { files: files.to_owned(), folder: folder.to_owned() };
        source.with_archive(|archive| Ok(tar::Archive::new(archive).unpack(folder)?))?;
        fs::write(source.stamp(), Survey::of(&source.top())?.stamp())?;
        Ok(source)
    }

    pub fn top(&self) -> PathBuf {
        self.folder.join(NAME)
    }

    /// Records the tree as it was when it last matched the archive.
    fn stamp(&self) -> PathBuf {
        self.folder.join("stamp")
    }

    /// Fails if any file differs from the archive, which is read only if one has been touched.
    pub fn check(&self) -> Result<()> {
        let check = || {
            let survey = Survey::of(&self.top())?;
            let stamp = survey.stamp();
            if fs::read_to_string(self.stamp()).is_ok_and(|known| known == stamp) {
                return Ok(());
            }
            host::note("comparing Linux's source with Debian's archive");
            self.with_archive(|archive| survey.compare(archive, NAME))?;
            anyhow::Ok(fs::write(self.stamp(), stamp)?)
        };
        check().map_err(|error| {
            anyhow!("{error:#}\nRemove {} to unpack it again.", self.folder.display())
        })
    }

    /// Gives `consume` the source as an uncompressed tar.
    fn with_archive(&self, consume: impl FnOnce(&mut dyn Read) -> Result<()>) -> Result<()> {
        let mut packed = archive(&self.files)?;
        let mut xz = tools::program("xz", "xz-utils")?;
        xz.args(["--decompress", "--threads=0"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut xz = xz.spawn().context("cannot run xz")?;
        let (mut input, output) =
            xz.stdin.take().zip(xz.stdout.take()).context("xz has no pipes")?;
        // If this fails, so does xz.
        std::thread::spawn(move || io::copy(&mut packed, &mut input));
        let mut output = io::BufReader::with_capacity(1 << 16, output);
        let result =
            consume(&mut output).and_then(|()| Ok(io::copy(&mut output, &mut io::sink())?));
        drop(output);
        let status = xz.wait()?;
        result?;
        ensure!(status.success(), "xz failed ({status})");
        Ok(())
    }
}

/// Debian's `.tar.xz`, from among the package's `files`.
pub fn archive(files: &Path) -> Result<io::Take<File>> {
    let file = File::open(files).with_context(|| format!("cannot read {}", files.display()))?;
    let mut files = tar::Archive::new(file);
    let wanted = |path: &Path| path.ends_with(format!("{NAME}.tar.xz"));
    let member =
        files.entries_with_seek()?.flatten().find(|it| it.path().is_ok_and(|it| wanted(&it)));
    let place = member.map(|member| (member.raw_file_position(), member.size()));
    let (start, len) = place.with_context(|| format!("{NAME} holds no source"))?;
    let mut file = files.into_inner();
    file.seek(io::SeekFrom::Start(start))?;
    Ok(file.take(len))
}

/// A cache keeps to one release at a time, and each takes 1.7 GB.
fn drop_other_releases() -> Result<()> {
    for entry in fs::read_dir(cache::folder(KIND)?)? {
        let path = entry?.path();
        // The draft that is about to be filled is still empty.
        if fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_some()) {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}
