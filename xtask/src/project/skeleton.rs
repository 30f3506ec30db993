//! `cargo xtask new`: one of `examples`, as a project of its own.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{installed, sources};
use crate::cargo::Workspace;
use crate::host;

const EXAMPLE_UUID: &str = "e8a3f1c2-5b7d-4c90-8a11-3f6b2d9c7e45";

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder that is new or empty. The package is named after it
    folder: PathBuf,
    /// A trusted application and its client, in place of a service and a native program
    #[arg(long)]
    tee: bool,
    /// Depend on Tessera at this git URL [default: where this tool came from]
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// With this commit
    #[arg(long, value_name = "COMMIT", requires = "git")]
    rev: Option<String>,
    /// Depend on the Tessera in this folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "git")]
    path: Option<PathBuf>,
}

impl Arguments {
    /// Where a project finds the crate in `ipc/NAME`.
    fn source(&self, name: &str) -> Result<String> {
        let installed =
            installed::origin().filter(|_| self.path.is_none()).map(|(url, rev)| (url, Some(rev)));
        if let Some((url, rev)) = self.git.clone().map(|url| (url, self.rev.clone())).or(installed)
        {
            let rev = rev.map(|rev| format!(", rev = {}", json!(rev))).unwrap_or_default();
            return Ok(format!("git = {}{rev}", json!(url)));
        }
        let top = self.path.as_deref().unwrap_or(host::workspace());
        let path = top.join("ipc").join(name).canonicalize();
        let path = path.with_context(|| format!("{} is not Tessera's source", top.display()))?;
        Ok(format!("path = {}", json!(path.to_str().context("the path is not UTF-8")?)))
    }
}

fn new_uuid() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    Ok([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"))
}

pub fn command(arguments: &Arguments) -> Result<()> {
    let folder = std::path::absolute(&arguments.folder)?;
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    ensure!(
        name.starts_with(|it: char| it.is_ascii_alphabetic()) && name.chars().all(is_plain),
        "`{name}` cannot name a package: start with a letter, and go on with letters, digits, `-` and `_`"
    );
    ensure!(Workspace::own()?.package(&name).is_none(), "Tessera has a package named `{name}`");
    let is_empty = fs::read_dir(&folder).is_ok_and(|mut all| all.next().is_none());
    ensure!(
        is_empty || !folder.exists(),
        "{} is there already, and is no empty folder",
        folder.display()
    );

    let (example, crates, library) = match arguments.tee {
        true => ("trusted-application", &["trusted"][..], ""),
        false => ("service", &["interfaces", "runtime"][..], "[lib]\nname = \"api\"\n\n"),
    };
    let mut manifest = format!(
        "[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2024\"\n\n{library}[dependencies]\n"
    );
    for name in crates {
        manifest += &format!("tessera-{name} = {{ {} }}\n", arguments.source(name)?);
    }
    manifest += "\n[package.metadata.tessera]\nhost = false\n\n[workspace]\n";

    // The lock file starts the project on the versions that Tessera is tested with.
    let settings = [".gitignore", "Cargo.lock", "rust-toolchain.toml", "rustfmt.toml"];
    let files = host::workspace().join("examples").join(example);
    let write = || {
        for (top, parts) in
            [(host::workspace(), &settings[..]), (&files, &["src", "system.toml", "client.c"])]
        {
            let archive = sources::archive(top, parts, "")?;
            let mut archive = tar::Archive::new(&archive[..]);
            archive.set_preserve_mtime(false);
            archive.unpack(&folder)?;
        }
        let uuid = new_uuid()?;
        for path in
            ["system.toml", "client.c"].map(|it| folder.join(it)).iter().filter(|it| it.exists())
        {
            let text =
                fs::read_to_string(path)?.replace(&format!("tessera-example-{example}"), &name);
            fs::write(path, text.replace(EXAMPLE_UUID, &uuid))?;
        }
        anyhow::Ok(fs::write(folder.join("Cargo.toml"), manifest)?)
    };
    write().with_context(|| format!("cannot write {}", folder.display()))?;
    host::note(format_args!(
        "made {}; there, try `cargo tessera run --system system.toml`",
        folder.display()
    ));
    Ok(())
}
