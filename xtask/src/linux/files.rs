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

/// Ends the name of a driver's own makefile, which a `Kbuild` of ours includes.
pub const GIVEN_SUFFIX: &str = ".as-given";
/// The entries of Linux's top folder that a stray file of ours could be meant for.
const LINUX_TOP: &str = "Kbuild Kconfig Makefile arch block certs crypto drivers fs include init \
    io_uring ipc kernel lib mm net rust samples scripts security sound tools usr virt";

/// A driver that has only `obj-$(CONFIG_FOO)` expects its `all` rule to define that.
const SOMETHING: &str = "\
obj-m := $(or $(strip $(obj-m)),$(if $(strip $(obj-y)),,$(obj-)))
$(if $(strip $(obj-m) $(obj-y)),,$(error the makefile in $(src)/ adds nothing to obj-m))
";
/// Builds a folder's modules in.
const BUILD_IN: &str = "\
$(foreach module,$(basename $(obj-m)),$(eval $(module)-y += $($(module)-m)))
obj-y += $(obj-m)
obj-m :=
";

/// The most bytes in one folder of source.
const MAX_SIZE: u64 = 256 << 20;

/// Contents by relative path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Read once, so that the cache's key and the build see the same bytes.
pub struct Inputs {
    pub architecture: Files,
    pub external: Files,
    pub places: Vec<Place>,
}

/// A folder that is copied into the tree.
pub struct Place {
    /// From the top of the tree.
    pub copy: PathBuf,
    pub real: PathBuf,
    /// Where the user named it.
    pub origin: Option<String>,
}

impl Inputs {
    pub fn read(recipe: &Recipe) -> Result<Self> {
        Self::read_from(&overlay(), recipe)
    }

    pub fn read_from(overlay: &Path, recipe: &Recipe) -> Result<Self> {
        let mut inputs = Self {
            architecture: architecture(overlay)?,
            external: Files::new(),
            places: vec![Place {
                copy: ARCHITECTURE.into(),
                real: overlay.join(ARCHITECTURE),
                origin: None,
            }],
        };
        let mut list = String::new();
        for At { value, origin } in &recipe.sources {
            let name = inputs.add_driver(value, origin).with_context(|| origin.clone())?;
            list.extend(name.map(|name| format!("obj-y += {name}/\n")));
        }
        inputs.external.insert("Kbuild".into(), list.into_bytes());
        Ok(inputs)
    }

    /// Returns its folder's name, unless it is there already.
    fn add_driver(&mut self, folder: &Path, origin: &str) -> Result<Option<String>> {
        check_driver(folder)?;
        let folder = folder.canonicalize()?;
        if self.places.iter().any(|known| known.real == folder) {
            return Ok(None);
        }
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let place = |name: &str| Path::new(EXTERNAL).join(name);
        while name == "Kbuild" || self.places.iter().any(|taken| taken.copy == place(&name)) {
            name.push('_');
        }
        let mut files = read(&folder)?;
        // The preferred name comes last, and so wins.
        let makefiles: Vec<_> = (MAKEFILES.iter().rev())
            .flat_map(|name| files.iter().filter(move |(path, _)| path.ends_with(name)))
            .map(|(path, text)| (path.clone(), text.clone()))
            .collect();
        for (path, text) in makefiles {
            let given = format!("{}{GIVEN_SUFFIX}", path.file_name().unwrap_or_default().display());
            let check = if path.parent() == Some(Path::new("")) { SOMETHING } else { "" };
            let wrapper = format!("M := $(src)\ninclude $(src)/{given}\n{check}{BUILD_IN}");
            files.insert(path.with_file_name(given), text);
            files.insert(path.with_file_name("Kbuild"), wrapper.into_bytes());
        }
        let top = Path::new(&name);
        self.external.extend(files.into_iter().map(|(path, data)| (top.join(path), data)));
        self.places.push(Place {
            copy: place(&name),
            real: folder,
            origin: Some(origin.to_owned()),
        });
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

/// Our GPL folder, which holds `arch`.
pub fn overlay() -> PathBuf {
    host::workspace().join("driver-container/linux")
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

/// Our architecture's files.
fn architecture(overlay: &Path) -> Result<Files> {
    for path in read(overlay)?.keys().filter(|path| !path.starts_with(ARCHITECTURE)) {
        ensure!(
            !LINUX_TOP.split_whitespace().any(|name| path.starts_with(name)),
            "{} lies outside {ARCHITECTURE}, which is all that may be added to Linux",
            overlay.join(path).display()
        );
    }
    read(&overlay.join(ARCHITECTURE))
}

/// The files under `top`, but for hidden ones and what an earlier build of a module left.
pub fn read(top: &Path) -> Result<Files> {
    let left = [".o", ".ko", ".mod", ".mod.c", "modules.order", "Module.symvers", "~"];
    let (mut files, mut folders) = (Files::new(), vec![top.to_owned()]);
    let mut size = 0;
    while let Some(folder) = folders.pop() {
        let unreadable = |path: &Path| format!("cannot read {}", path.display());
        for entry in fs::read_dir(&folder).with_context(|| unreadable(&folder))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with('.') || left.iter().any(|end| name.ends_with(end)) {
                continue;
            }
            if path.is_dir() {
                // A link may lead back up, or to the kernel that the module was last built for.
                let real = path.canonicalize()?;
                if !folder.canonicalize()?.starts_with(&real)
                    && !real.join("include/linux/kconfig.h").exists()
                {
                    folders.push(path);
                }
            } else if path.is_file() {
                size += path.metadata()?.len();
                ensure!(
                    size <= MAX_SIZE,
                    "{} holds over {} MiB; give the driver a folder of its own",
                    top.display(),
                    MAX_SIZE >> 20
                );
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
