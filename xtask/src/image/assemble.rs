//! Joins a kernel with a root: what goes in that, where it lies, and what starts first.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::guest::Guests;
use super::{Firmware, Image, Input, Programs, Streams, bundle, daemons, launcher, linux, modules};
use crate::board::Arch;
use crate::options::{Addition, Contents, Kernel, Medium, Options};
use crate::root::{Root, RootDisk, Tree};
use crate::system::{Abi, Layout};
use crate::tools::cc::{self, Linking};
use crate::{host, tools};

/// What a kernel runs on.
pub enum Role<'a> {
    Board,
    NormalWorld(Firmware),
    Guest,
    /// A board that boots from its own disk, where the root's file system has this UUID.
    Installed(u128, &'a mut Tree),
}

impl Image {
    pub(super) fn with_root(
        options: &Options,
        mut layout: Layout,
        streams: Streams,
        role: Role,
    ) -> Result<Self> {
        let (board, machine) = (options.system.board, &options.machine);
        let mut installed = None;
        let (firmware, modules) = match role {
            Role::Installed(uuid, root) => {
                installed = Some((uuid, root));
                (None, &[][..])
            }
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
        ensure!(
            is_users || layout.startup.is_empty(),
            "the system {} gives the console to a guest, so it can have no `daemons` or `network`",
            layout.name
        );
        let compiled = layout.compiled.iter().map(|it| compile(board.arch(), abi, &layout, it));
        contents.add.splice(..0, compiled.collect::<Result<Vec<_>>>()?);
        let Root { mut tree, base, mut packages } = Root::assemble(board.arch(), &contents, abi)?;
        packages.extend((abi == Abi::Posix).then(tools::musl::package).transpose()?);
        daemons::name_servers(&mut tree, &layout.startup)?;

        let hosted = streams != Streams::Console;
        let reads_disks = machine.kernel == Kernel::Linux || layout.served.contains("disks");
        let paged = hosted
            && is_users
            && reads_disks
            && machine.root_medium(board, tree.size()) == Medium::Disk;
        let on_disk = (paged || installed.is_some()).then(|| std::mem::take(&mut tree));
        let root = on_disk
            .as_ref()
            .filter(|_| paged)
            .map(|tree| RootDisk::new(&base, tree))
            .transpose()?
            .or(guests.root);
        packages.extend(guests.packages);

        // Programs start once their files are there.
        let (mut programs, deferred) = match on_disk.is_some()
            || is_users && machine.devices.disk.is_some()
            || firmware.is_some()
        {
            true => (Vec::new(), &layout.programs[..]),
            false => (layout.programs.clone(), &[][..]),
        };
        if abi != Abi::None
            && is_users
            && (programs.is_empty()
                || hosted
                || !options.command.is_empty()
                || !layout.startup.is_empty())
        {
            let uuid = installed.as_ref().map(|it| it.0);
            let duties = launcher::Duties { abi, root: on_disk.as_ref(), uuid, programs: deferred };
            let launcher = launcher::install(&mut tree, options, &layout, streams, duties)?;
            programs.insert(0, vec![launcher]);
        }
        if let Some(((_, root), tree)) = installed.zip(on_disk) {
            *root = tree;
        }
        let (mut initrd, mut command_line, mut gdb_script) = (None, None, None);
        let mut containers = BTreeMap::new();
        let kernel = match machine.kernel {
            Kernel::Tessera => {
                let built = Programs::build(board.arch(), &layout)?;
                if machine.gdb {
                    built.spread(&mut layout)?;
                    gdb_script = Some(built.write_gdb_script(&layout)?);
                }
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
        let bare = Self::bare(options.clone(), layout, streams, kernel);
        Ok(Self { initrd, firmware, root, command_line, packages, containers, gdb_script, ..bare })
    }
}

pub fn sources_at(path: &Path) -> Result<Vec<PathBuf>> {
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
