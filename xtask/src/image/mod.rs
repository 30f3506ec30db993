//! Builds what QEMU boots: Tessera with its bundle, or Debian's Linux with an initramfs.

mod bundle;
mod elf;
mod guards;
mod guest;
mod launcher;
mod linux;
mod modules;
mod scanner;
mod secure;
mod tessera;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use tessera_launch_protocol::{Streams, WindowSize};

pub use self::elf::Elf;
use self::guest::Guests;
pub use self::secure::Firmware;
pub use self::tessera::Programs;
use crate::board::{Arch, Board};
use crate::debian::Package;
use crate::options::{Addition, Contents, Kernel, Medium, Options};
use crate::root::{Root, RootDisk};
use crate::system::{Abi, Layout};
use crate::tools::cc::{self, Linking};
use crate::{cargo, host, tools};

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

/// What a kernel runs on.
enum Role {
    Board,
    NormalWorld(Firmware),
    Guest,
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

    fn bare(options: Options, layout: Layout, streams: Streams, kernel: Input) -> Self {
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

    fn with_root(options: &Options, layout: Layout, streams: Streams, role: Role) -> Result<Self> {
        let (board, machine) = (options.system.board, &options.machine);
        let (firmware, modules) = match role {
            Role::Board => (None, &[][..]),
            Role::NormalWorld(firmware) => (Some(firmware), &modules::TEE[..]),
            Role::Guest => (None, &modules::GUEST[..]),
        };
        let is_tessera = machine.kernel == Kernel::Tessera;
        let guests =
            if is_tessera { Guests::build(options, &layout, streams)? } else { Guests::default() };
        // Otherwise the user's command, root and disk are a guest's.
        let is_users = !is_tessera || layout.console_machine().is_none();
        let mut contents = layout.contents.clone();
        contents.extend(if is_users { options.contents.clone() } else { Contents::default() });
        // On Linux, a system's C programs are built for that.
        let abi = if machine.kernel == Kernel::Linux { Abi::Linux } else { layout.abi };
        ensure!(
            !machine.trace || abi == Abi::Linux && is_users,
            "--trace: the system {} has no shim",
            layout.name
        );
        ensure!(
            abi != Abi::None
                || (options.command.is_empty() || !is_users) && layout.programs.is_empty(),
            "the system {} has `abi = \"none\"`, so it runs no command or program",
            layout.name
        );
        let compiled = layout.compiled.iter().map(|it| compile(board.arch(), abi, &layout, it));
        contents.add.splice(..0, compiled.collect::<Result<Vec<_>>>()?);
        let Root { mut tree, base, mut packages } = Root::assemble(board.arch(), &contents, abi)?;
        packages.extend((abi == Abi::Posix).then(tools::musl::package).transpose()?);

        let hosted = streams != Streams::Console;
        let reads_disks = machine.kernel == Kernel::Linux || layout.served.contains("disks");
        let paged = hosted
            && is_users
            && reads_disks
            && machine.root_medium(board, tree.size()) == Medium::Disk;
        let on_disk = paged.then(|| std::mem::take(&mut tree));
        let root =
            on_disk.as_ref().map(|tree| RootDisk::new(&base, tree)).transpose()?.or(guests.root);
        packages.extend(guests.packages);

        // Programs start once their files are there.
        let (mut programs, deferred) =
            match paged || is_users && machine.devices.disk.is_some() || firmware.is_some() {
                true => (Vec::new(), &layout.programs[..]),
                false => (layout.programs.clone(), &[][..]),
            };
        if abi != Abi::None
            && is_users
            && (programs.is_empty() || hosted || !options.command.is_empty())
        {
            let duties = launcher::Duties { abi, root: on_disk.as_ref(), programs: deferred };
            let launcher = launcher::install(&mut tree, options, &layout, streams, duties)?;
            programs.insert(0, vec![launcher]);
        }
        let (mut initrd, mut command_line, mut gdb_script) = (None, None, None);
        let mut containers = BTreeMap::new();
        let kernel = match machine.kernel {
            Kernel::Tessera => {
                let built = Programs::build(board.arch(), &layout)?;
                gdb_script = machine.gdb.then(|| built.write_gdb_script(&layout)).transpose()?;
                let header = bundle::header(options, hosted)?;
                let image = Input::write(|out| {
                    built.write_image(&layout, header, (&programs, &guests.payloads), &tree, out)
                })?;
                containers = built.kernels;
                packages.extend(containers.values().next().map(|linux| linux.package.clone()));
                image
            }
            Kernel::Linux => {
                ensure!(
                    layout.programs.is_empty() || firmware.is_some(),
                    "--kernel linux cannot start a system's `programs`"
                );
                let (package, kernel) = linux::kernel(board, machine)?;
                modules::install(&mut tree, &package, board, machine, paged, modules)?;
                packages.extend(firmware.as_ref().map(|it| it.package.clone()));
                initrd = Some(Input::write(|out| crate::root::cpio::write(&tree, out))?);
                command_line = Some(linux::command_line(board, machine, &programs[0][0]));
                packages.push(package);
                Input::Cached(kernel)
            }
        };
        let options = options.clone();
        Ok(Self {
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
        })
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

fn sources_at(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() { host::files_in(path, "c") } else { Ok(vec![path.to_owned()]) }
}

/// The program of a C file, or of all of those in a folder.
fn compile(
    arch: Arch,
    abi: Abi,
    layout: &Layout,
    Addition { host, guest }: &Addition,
) -> Result<Addition> {
    let sources = sources_at(host)?;
    let linking = if abi == Abi::Posix { Linking::Posix } else { Linking::Static };
    let program = match layout.tee {
        Some(_) => tools::teec::compile(&sources, &[], &["-s", "-lm"]),
        None => cc::compile(arch, &sources, linking, &["-s", "-lm"]),
    };
    let host = program.with_context(|| format!("cannot compile {}", host.display()))?;
    Ok(Addition { host, guest: guest.clone() })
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
