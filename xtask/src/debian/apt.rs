//! The host's apt, run on private state: nothing counts as installed, and none of the host's hooks
//! run.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::{Package, RELEASE, Selection};
use crate::board::Arch;
use crate::{cache, host};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The Debian mirror: `TESSERA_MIRROR`, or the one that the host's apt uses.
pub fn mirror() -> Result<String> {
    ensure!(
        host::which("apt-get").is_some() && host::which("dpkg-deb").is_some(),
        "Debian's packages are fetched with apt-get and dpkg-deb, which this host lacks; \
         `cargo xtask doctor` prints a container recipe"
    );
    ensure!(Path::new(KEYRING).exists(), "{KEYRING} is missing: install debian-archive-keyring");
    if let Some(mirror) = std::env::var("TESSERA_MIRROR").ok().filter(|v| !v.is_empty()) {
        return Ok(mirror);
    }
    // A source's label is known only once the host has fetched its lists.
    let by_name = ["--no-release-info", &format!("Release: {RELEASE}"), "Component: main"];
    for filter in [&["Label: Debian"][..], &by_name] {
        let mut query = Command::new("apt-get");
        query.args(["indextargets", "--format", "$(REPO_URI)"]).args(filter);
        if let Some(mirror) = host::output(&mut query)?.lines().next() {
            return Ok(mirror.to_owned());
        }
    }
    anyhow::bail!(
        "the host's apt has no Debian source: set TESSERA_MIRROR to a Debian mirror's URL"
    )
}

/// The state for one architecture, locked.
pub struct Apt {
    state: PathBuf,
    arch: Arch,
    _lock: File,
}

impl Apt {
    pub fn open(arch: Arch) -> Result<Self> {
        Self::open_in(arch.debian(), arch, &[("deb", ""), ("deb", "-backports")])
    }

    pub fn for_sources() -> Result<Self> {
        Self::open_in("source", Arch::host()?, &[("deb-src", "")])
    }

    fn open_in(folder: &str, arch: Arch, suites: &[(&str, &str)]) -> Result<Self> {
        let state = cache::folder(&format!("apt/{folder}"))?;
        let apt = Self { _lock: cache::lock(&state.join(".lock"))?, state, arch };
        let mirror = mirror()?;
        let line = |(kind, suite): &(&str, &str)| {
            format!(
                "{kind} [signed-by={KEYRING}] {mirror} {RELEASE}{suite} main non-free non-free-firmware\n"
            )
        };
        let sources: String = suites.iter().map(line).collect();
        apt.configure()?;
        // Written last, so that it also records that the lists are whole.
        let fetched = apt.state.join("fetched-sources");
        if fs::read_to_string(&fetched).ok().as_ref() != Some(&sources) {
            if fetched.exists() {
                fs::remove_file(&fetched)?;
            }
            fs::write(apt.state.join("etc/apt/sources.list"), &sources)?;
            apt.update()?;
            fs::write(fetched, sources)?;
        }
        Ok(apt)
    }

    fn configure(&self) -> Result<()> {
        for folder in ["etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/sources.list.d"] {
            fs::create_dir_all(self.state.join(folder))?;
        }
        fs::create_dir_all(self.state.join("var/lib/apt/lists/partial"))?;
        fs::create_dir_all(self.state.join("var/cache/apt/archives/partial"))?;
        if !self.state.join("status").exists() {
            File::create(self.state.join("status"))?;
        }
        // The host's way of reaching the network carries over; its view of what to trust does not.
        let mut config = String::new();
        for line in host::output(Command::new("apt-config").arg("dump"))?.lines() {
            if ["Acquire::http", "Acquire::Check-"].iter().any(|key| line.starts_with(key)) {
                writeln!(config, "{line}")?;
            }
        }
        let (state, arch) = (self.state.display(), self.arch.debian());
        write!(
            config,
            r#"Dir "{state}";
            Dir::State::status "{state}/status";
            APT::Architecture "{arch}";
            APT::Architectures {{ "{arch}"; }};
            APT::Install-Recommends "false";
            APT::Cmd::Pattern-Only "true";
            APT::Sandbox::User "root";
            APT::Update::Error-Mode "any";
            Acquire::Languages "none";
            Acquire::ForceHash "sha256";
            Acquire::Retries "3";
            "#
        )?;
        Ok(fs::write(self.state.join("apt.conf"), config)?)
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env("APT_CONFIG", self.state.join("apt.conf")).env("LC_ALL", "C");
        command.current_dir(&self.state);
        command
    }

    fn update(&self) -> Result<()> {
        host::note(format_args!("fetching Debian's package lists for {}", self.arch.debian()));
        host::output(self.tool("apt-get").arg("update")).map(drop)
    }

    /// Resolves `selection` and puts its packages in the cache.
    pub fn fetch(&self, selection: &Selection) -> Result<Vec<Package>> {
        let packages = self.resolve(selection)?;
        if self.download(selection, &packages).is_ok() {
            return Ok(packages);
        }
        // Mirrors drop old versions, so the lists may have gone stale.
        self.update()?;
        let packages = self.resolve(selection)?;
        self.download(selection, &packages)?;
        Ok(packages)
    }

    fn resolve(&self, selection: &Selection) -> Result<Vec<Package>> {
        let mut query = self.tool("apt-get");
        query.arg(if selection.dependencies { "install" } else { "download" });
        query.args(["--print-uris", "--yes", "-qq"]);
        if selection.backports {
            query.args(["-t", &format!("{RELEASE}-backports")]);
        }
        let listing = host::output(query.args(&selection.names)).with_context(|| {
            let (names, arch) = (selection.names.join(", "), self.arch.debian());
            format!("cannot get {names} from Debian {RELEASE} for {arch}")
        })?;
        let lines = listing.lines().filter(|line| line.starts_with('\''));
        lines
            .map(|line| parse_uri_line(line).with_context(|| format!("apt printed: {line}")))
            .collect()
    }

    fn download(&self, selection: &Selection, packages: &[Package]) -> Result<()> {
        let mut missing = Vec::new();
        for package in packages {
            if !package.files()?.exists() {
                missing.push(package);
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let (names, count) = (selection.names.join(", "), missing.len());
        host::note(format_args!("fetching {names} for {} ({count} to go)", self.arch.debian()));
        let scratch = tempfile::tempdir_in(cache::folder("packages")?)?;
        let mut download = self.tool("apt-get");
        download.current_dir(&scratch).arg("download");
        host::output(download.args(missing.iter().map(|p| format!("{}={}", p.name, p.version))))?;
        for package in missing {
            let Package { name, version, architecture, .. } = package;
            let deb = format!("{name}_{}_{architecture}.deb", version.replace(':', "%3a"));
            let tar = scratch.path().join("files.tar");
            let mut unpack = Command::new("dpkg-deb");
            unpack.arg("--fsys-tarfile").arg(scratch.path().join(deb));
            host::output(unpack.stdout(File::create(&tar)?))?;
            fs::rename(tar, package.files()?)?;
        }
        Ok(())
    }

    /// Puts the upstream archive of a source package in the cache.
    pub fn fetch_source(&self, name: &str) -> Result<Package> {
        host::note(format_args!("fetching the source of {name}"));
        let scratch = tempfile::tempdir_in(cache::folder("packages")?)?;
        let download = || {
            let mut get = self.tool("apt-get");
            host::output(get.current_dir(&scratch).args(["source", "--download-only", name]))
        };
        // Mirrors drop old versions, so the lists may have gone stale.
        download().or_else(|_| self.update().and_then(|()| download()))?;
        let files = fs::read_dir(&scratch)?.flatten().flat_map(|it| it.file_name().into_string());
        let files: Vec<_> = files.collect();
        let find = |end: &str| files.iter().find_map(|file| Some((file, file.strip_suffix(end)?)));
        let (archive, stem) = (find(".orig.tar.gz").or(find(".orig.tar.xz")))
            .with_context(|| format!("{name} has no upstream archive"))?;
        let (archive, tar) = (scratch.path().join(archive), scratch.path().join("files.tar"));
        let package = Package {
            name: name.to_owned(),
            version: stem.split_once('_').map_or(stem, |it| it.1).to_owned(),
            architecture: "source".to_owned(),
            sha256: format!("{:x}", Sha256::digest(fs::read(&archive)?)),
        };
        super::source::decompress(&archive, &tar)?;
        fs::rename(tar, package.files()?)?;
        Ok(package)
    }

    pub fn backported_dependency(&self, name: &str) -> Result<String> {
        let wanted = format!("{name}/{RELEASE}-backports");
        let record = host::output(self.tool("apt-cache").args(["show", &wanted]))?;
        let depends = record.lines().find_map(|line| line.strip_prefix("Depends: "));
        let first = depends.and_then(|list| list.split([' ', ',']).next());
        Ok(first.with_context(|| format!("{wanted} depends on nothing"))?.to_owned())
    }
}

/// Reads a line of `--print-uris`: `'URI' NAME_VERSION_ARCH.deb SIZE SHA256:HASH`.
fn parse_uri_line(line: &str) -> Option<Package> {
    let mut fields = line.rsplit(' ');
    let sha256 = fields.next()?.strip_prefix("SHA256:")?.to_owned();
    // It will name a file in the cache.
    (!sha256.is_empty() && sha256.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(())?;
    let mut parts = fields.nth(1)?.strip_suffix(".deb")?.split('_');
    Some(Package {
        name: parts.next()?.to_owned(),
        version: parts.next()?.replace("%3a", ":"),
        architecture: parts.next()?.to_owned(),
        sha256,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_package_keeps_its_epoch_and_hash() {
        let line = "'file:/pool/z.deb' zlib1g_1%3a1.2.13.dfsg-1_arm64.deb 82508 SHA256:52b8";
        let package = parse_uri_line(line).unwrap();
        assert_eq!(package.name, "zlib1g");
        assert_eq!(package.version, "1:1.2.13.dfsg-1");
        assert_eq!(package.architecture, "arm64");
        assert_eq!(package.sha256, "52b8");
    }

    #[test]
    fn a_package_without_a_strong_hash_is_refused() {
        assert_eq!(parse_uri_line("'file:/z.deb' z_1_all.deb 1 MD5Sum:00"), None);
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn a_listed_package_is_refused_or_has_a_hash_that_can_name_a_file() {
        let line = format!("'file:/z.deb' z_1%3a1.2-1_arm64.deb 82508 SHA256:{}", "5b".repeat(32));
        tessera_mutator::fuzz(500, |mutator| {
            let Some(package) = parse_uri_line(&mutator.text(&[&line])) else { return false };
            assert!(!package.sha256.is_empty());
            assert!(package.sha256.bytes().all(|byte| byte.is_ascii_hexdigit()));
            true
        });
    }
}
