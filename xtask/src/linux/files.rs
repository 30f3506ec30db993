//! What we add to Linux's source: our architecture, and the user's out-of-tree drivers.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Recipe;
use crate::system::At;
use crate::{cache, host};

/// Our folder of Linux's tree.
pub const ARCHITECTURE: &str = "arch/tessera";
/// Where out-of-tree drivers go, beside Linux's own folders.
pub const EXTERNAL: &str = "external";
/// The names of a folder's makefile, in Kbuild's order of preference.
pub const MAKEFILES: [&str; 2] = ["Kbuild", "Makefile"];

/// Reads a module's own makefile as an external build would, and then builds its modules in.
const BUILD_IN: &str = "\
M := $(src)
include $(src)/Kbuild.given
$(foreach module,$(basename $(obj-m)),$(eval $(module)-y += $($(module)-m)))
obj-y += $(obj-m)
obj-m :=
";

/// Contents by relative path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Read once, so that the cache's key and the build see the same bytes.
pub struct Inputs {
    pub architecture: Files,
    pub external: Files,
    /// Folders of the tree, and where their files came from.
    pub origins: Vec<(PathBuf, PathBuf)>,
}

impl Inputs {
    pub fn read(recipe: &Recipe) -> Result<Self> {
        let overlay = host::workspace().join("driver-container/linux");
        let mut inputs = Self {
            architecture: architecture(&overlay)?,
            external: Files::new(),
            origins: vec![(ARCHITECTURE.into(), overlay.join(ARCHITECTURE))],
        };
        let mut list = String::new();
        for At { value, origin } in &recipe.sources {
            let name = inputs.add_driver(value).with_context(|| origin.clone())?;
            list.extend(name.map(|name| format!("obj-y += {name}/\n")));
        }
        inputs.external.insert("Kbuild".into(), list.into_bytes());
        Ok(inputs)
    }

    /// Returns its folder's name, unless it is there already.
    fn add_driver(&mut self, folder: &Path) -> Result<Option<String>> {
        check_driver(folder)?;
        let folder = folder.canonicalize()?;
        if self.origins.iter().any(|(_, known)| *known == folder) {
            return Ok(None);
        }
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let place = |name: &str| Path::new(EXTERNAL).join(name);
        while name == "Kbuild" || self.origins.iter().any(|(taken, _)| *taken == place(&name)) {
            name.push('_');
        }
        let mut files = read(&folder)?;
        // The preferred name comes last, and so wins.
        let makefiles: Vec<_> = (MAKEFILES.iter().rev())
            .flat_map(|name| files.iter().filter(move |(path, _)| path.ends_with(name)))
            .map(|(path, text)| (path.clone(), text.clone()))
            .collect();
        for (path, text) in makefiles {
            files.insert(path.with_file_name("Kbuild.given"), text);
            files.insert(path.with_file_name("Kbuild"), BUILD_IN.into());
        }
        let top = Path::new(&name);
        self.external.extend(files.into_iter().map(|(path, data)| (top.join(path), data)));
        self.origins.push((place(&name), folder));
        Ok(Some(name))
    }

    pub fn key(&self) -> String {
        let key = |files: &Files| {
            cache::key(
                files.iter().flat_map(|(path, data)| [path.as_os_str().as_encoded_bytes(), data]),
            )
        };
        cache::key([key(&self.architecture), key(&self.external)])
    }
}

/// Checks that `folder` can be an out-of-tree driver.
pub fn check_driver(folder: &Path) -> Result<()> {
    ensure!(folder.exists(), "there is no folder {}", folder.display());
    ensure!(folder.is_dir(), "{} is a file; name the driver's folder", folder.display());
    ensure!(
        MAKEFILES.iter().any(|name| folder.join(name).is_file()),
        "{} has no Kbuild or Makefile; one line such as `obj-m += NAME.o` is enough",
        folder.display()
    );
    Ok(())
}

/// Our architecture's files, from the folder that holds `arch`.
fn architecture(overlay: &Path) -> Result<Files> {
    read(&overlay.join(ARCHITECTURE))
}

/// The files under `top`, but for hidden ones and what an earlier build of a module left.
fn read(top: &Path) -> Result<Files> {
    let left = [".o", ".ko", ".mod", ".mod.c", "modules.order", "Module.symvers", "~"];
    let (mut files, mut folders) = (Files::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        let unreadable = |path: &Path| format!("cannot read {}", path.display());
        for entry in fs::read_dir(&folder).with_context(|| unreadable(&folder))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with('.') || left.iter().any(|end| name.ends_with(end)) {
                continue;
            }
            if path.is_dir() {
                folders.push(path);
            } else if path.is_file() {
                let data = fs::read(&path).with_context(|| unreadable(&path))?;
                files.insert(path.strip_prefix(top)?.to_owned(), data);
            }
        }
    }
    Ok(files)
}

/// Makes `top` hold exactly `files`. Those that are right already keep their times, for make.
pub fn sync(top: &Path, files: &Files) -> Result<()> {
    fs::create_dir_all(top)?;
    prune(top, Path::new(""), files)?;
    for (path, data) in files {
        let path = top.join(path);
        if fs::read(&path).ok().as_ref() != Some(data) {
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, data)?;
        }
    }
    Ok(())
}

fn prune(top: &Path, folder: &Path, files: &Files) -> Result<()> {
    for entry in fs::read_dir(top.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if !entry.file_type()?.is_dir() {
            if !files.contains_key(&path) {
                fs::remove_file(entry.path())?;
            }
        } else if files.keys().any(|file| *file != path && file.starts_with(&path)) {
            prune(top, &path, files)?;
        } else {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
