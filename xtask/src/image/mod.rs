//! Builds what QEMU boots: Tessera with its bundle, or Debian's Linux with an initramfs.

mod assemble;
mod bundle;
mod daemons;
mod elf;
mod guards;
mod guest;
mod launcher;
mod linux;
pub mod medium;
mod modules;
mod scanner;
mod secure;
mod tessera;
#[cfg(test)]
mod tests;
mod uefi;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use tessera_launch_protocol::{Streams, WindowSize};

use self::assemble::Role;
pub use self::bundle::base as base_of;
pub use self::elf::{Elf, Function};
pub use self::secure::Firmware;
pub use self::tessera::Programs;
use crate::board::Board;
use crate::debian::Package;
use crate::options::{Contents, Kernel, Options};
use crate::root::RootDisk;
use crate::system::Layout;
use crate::{cargo, host};

/// A file that QEMU can open, for as long as this lives.
pub enum Input {
    Cached(PathBuf),
    /// It has no name, so nothing is left behind however xtask ends.
    Unnamed(File),
}

impl Input {
    pub fn write(fill: impl FnOnce(&mut File) -> Result<()>) -> Result<Self> {
        let mut file = host::memory_file()?;
        fill(&mut file)?;
        Ok(Self::Unnamed(file))
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Cached(path) => path.clone(),
            Self::Unnamed(file) => {
                format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
            }
        }
    }
}

/// Something to boot. It may be run any number of times, on the machine that it was built for.
pub struct Image {
    pub options: Options,
    pub layout: Layout,
    pub streams: Streams,
    pub kernel: Input,
    pub initrd: Option<Input>,
    /// What boots before that kernel, which is then the normal world's.
    pub firmware: Option<Firmware>,
    /// The root, unless it is in one of those.
    pub root: Option<RootDisk>,
    pub command_line: Option<String>,
    /// Every package that went into it.
    pub packages: Vec<Package>,
    /// Each driver container's Linux, by domain name.
    pub containers: BTreeMap<String, crate::linux::Kernel>,
    /// Under `--gdb`, a script that loads the symbols of Tessera and its services.
    pub gdb_script: Option<PathBuf>,
}

impl Image {
    /// [`Streams::Console`] makes an image that needs no host.
    pub fn build(options: &Options, streams: Streams) -> Result<Self> {
        Self::build_layout(options, Layout::resolve(&options.system)?, streams)
    }

    /// As [`build`](Self::build), where `layout` is already resolved from `options`.
    pub fn build_layout(options: &Options, layout: Layout, streams: Streams) -> Result<Self> {
        options.machine.check(options.system.board)?;
        match layout.tee.filter(|_| options.machine.kernel == Kernel::Tessera) {
            Some(tee) if streams == Streams::Console => {
                let is_plain =
                    options.command.is_empty() && options.contents == Contents::default();
                ensure!(
                    is_plain,
                    "a TEE's image has no root and runs no command; those are the normal world's"
                );
                let kernel = secure::image(options, &layout, &tee, false)?;
                Ok(Self::bare(options.clone(), layout, streams, kernel))
            }
            Some(tee) => {
                let (firmware, mut normal) =
                    (Firmware::build(options, &layout, &tee)?, options.clone());
                normal.machine.kernel = Kernel::Linux;
                Self::with_root(&normal, layout, streams, Role::NormalWorld(firmware))
            }
            None => match layout.console_machine() {
                // The oracle is that guest, on the bare board.
                Some(machine) if options.machine.kernel == Kernel::Linux => Self::with_root(
                    options,
                    guest::as_guest(&layout, machine),
                    streams,
                    Role::Board,
                ),
                _ => Self::with_root(options, layout, streams, Role::Board),
            },
        }
    }

    /// Whether the command runs on a Linux that shares the console with Tessera.
    pub fn has_both_kernels(&self) -> bool {
        self.firmware.is_some()
            || self.options.machine.kernel == Kernel::Tessera
                && self.layout.console_machine().is_some()
    }

    pub fn bare(options: Options, layout: Layout, streams: Streams, kernel: Input) -> Self {
        let (initrd, firmware, root, command_line, packages, containers, gdb_script) =
            Default::default();
        Self {
            options,
            layout,
            streams,
            kernel,
            initrd,
            firmware,
            root,
            command_line,
            packages,
            containers,
            gdb_script,
        }
    }

    /// The device tree to pass, on a board for which QEMU makes none.
    pub fn device_tree(&self) -> Result<Option<PathBuf>> {
        let tree = || linux::pi4_device_tree(self.options.machine.kernel);
        (self.options.system.board == Board::Pi4).then(tree).transpose()
    }

    /// Whether its machine has an IOMMU. Linux is faster without one.
    pub fn has_iommu(&self) -> bool {
        let Options { system, machine, .. } = &self.options;
        let is_driven = machine.kernel == Kernel::Tessera && self.layout.served.contains("iommu");
        is_driven && system.board != Board::Pi4 && !machine.devices.no_iommu
    }

    /// The bytes that QEMU loads.
    pub fn size(&self) -> Result<u64> {
        let inputs = [&self.kernel].into_iter().chain(&self.initrd);
        inputs.map(|input| Ok(fs::metadata(input.path())?.len())).sum()
    }

    /// Where the project, or else this work tree, keeps the latest image of this system and board.
    pub fn default_path(&self) -> Result<PathBuf> {
        let project = self.layout.projects.last();
        Ok(project
            .map_or_else(cargo::output_folder, |it| it.output_folder())?
            .join(format!("{}-{}.img", self.layout.name, self.options.system.board)))
    }

    /// Writes the kernel to `path`, and the manifest beside it.
    pub fn save(&self, path: &Path) -> Result<()> {
        replace(path, |out| Ok(io::copy(&mut File::open(self.kernel.path())?, out).map(drop)?))?;
        if let Some(tee) = &self.layout.tee {
            let header = secure::header(tee, self.size()?);
            replace(&path.with_added_extension("header"), |out| Ok(out.write_all(&header)?))?;
        }
        self.save_manifest(&path.with_added_extension("manifest.json"))
    }

    /// Records what went into the image.
    pub fn save_manifest(&self, path: &Path) -> Result<()> {
        let containers = self.containers.iter().map(|(name, linux)| (name, linux.manifest()));
        let manifest = serde_json::json!({
            "format": 1,
            "board": self.options.system.board.to_string(),
            "kernel": format!("{:?}", self.options.machine.kernel).to_lowercase(),
            "system": self.layout.name,
            "features": self.layout.features,
            "packages": self.packages,
            "containers": containers.collect::<BTreeMap<_, _>>(),
        });
        replace(path, |out| Ok(out.write_all(format!("{manifest:#}\n").as_bytes())?))
    }
}

/// Replaces the file at `path` all at once, so that another run never sees half of it.
fn replace(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let write = || {
        ensure!(path.is_file() || !path.exists(), "it is not a regular file");
        let folder = std::path::absolute(path)?.with_file_name("");
        let mut draft = tempfile::Builder::new();
        let mut draft = draft.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        fill(draft.as_file_mut())?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes zeros up to `offset`.
fn pad_to(out: &mut (impl Write + Seek), offset: u64) -> Result<()> {
    let gap = offset.checked_sub(out.stream_position()?).context("parts of the image overlap")?;
    Ok(out.write_all(&vec![0; gap as usize])?)
}
