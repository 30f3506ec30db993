//! What someone who ships an image must be able to say and hand over about its Linux.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::files::{self, ARCHITECTURE, EXTERNAL};
use super::source::{self, NAME};
use super::{Kernel, workshop};

impl Kernel {
    /// Its entry in an image's manifest.
    pub fn manifest(&self) -> serde_json::Value {
        let hash = |bytes: &[u8]| format!("{:x}", Sha256::digest(bytes));
        let drivers = self.inputs.places.iter().filter(|place| place.origin.is_some());
        serde_json::json!({
            "license": "GPL-2.0-only",
            "source": self.package,
            "compiler": self.compiler,
            "out_of_tree": drivers.map(|it| it.copy.to_string_lossy()).collect::<Vec<_>>(),
            "config_sha256": hash(&self.config),
            "vmlinux_sha256": hash(&self.elf),
        })
    }

    /// Builds it again from what [`write_source`] leaves, without xtask.
    fn script(&self) -> String {
        let fixed: String = workshop::FIXED
            .iter()
            .map(|(name, value)| format!("export {name}='{value}'\n"))
            .collect();
        format!(
            "#!/bin/sh\n# Builds build/vmlinux. The image's was compiled by {compiler}.\n\
             set -e\ncd \"$(dirname \"$0\")\"\n{fixed}\
             tar -xf ../{NAME}.tar.xz\ncp -R arch {EXTERNAL} {NAME}\n\
             mkdir -p build\ncp config build/.config\n\
             make -C {NAME} O=\"$PWD/build\" -j\"$(nproc)\" {variables} vmlinux\n",
            compiler = self.compiler,
            variables = workshop::variables(self.arch).join(" "),
        )
    }
}

/// Fills `folder` with Debian's archive, and for each container all that was added to it.
pub fn write_source(containers: &BTreeMap<String, Kernel>, folder: &Path) -> Result<()> {
    let first = containers.values().next();
    let first = first.context("--linux-source: no service of this system has a `linux` table")?;
    let write = || {
        fs::create_dir_all(folder)?;
        ensure!(fs::read_dir(folder)?.next().is_none(), "it is not empty");
        let mut archive = source::archive(&first.package.files()?)?;
        std::io::copy(&mut archive, &mut File::create(folder.join(format!("{NAME}.tar.xz")))?)?;
        fs::copy(files::overlay().join("COPYING"), folder.join("COPYING"))?;
        for (name, kernel) in containers {
            let top = folder.join(name);
            files::sync(&top.join(ARCHITECTURE), &kernel.inputs.architecture)?;
            files::sync(&top.join(EXTERNAL), &kernel.inputs.external)?;
            fs::write(top.join("config"), &kernel.config)?;
            fs::write(top.join("build.sh"), kernel.script())?;
            fs::set_permissions(top.join("build.sh"), fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write Linux's source to {}", folder.display()))
}
