//! `cargo xtask image`: what a board boots from. A FAT partition holds the kernel, and an ext4 one the root.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Cursor, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gpt::partition_types::{EFI, LINUX_FS};
use rustix::fs::{SeekFrom, seek};

use super::{Image, Role, Streams, linux, replace, uefi};
use crate::board::{Arch, Board};
use crate::debian::{self, Selection};
use crate::options::{Options, Product, parse_size};
use crate::root::{self, Tree};
use crate::run::partitions::{self, SECTOR};
use crate::system::Abi;
use crate::{cache, host, run};

const MIB: u64 = 1 << 20;
const BOOT_START: u64 = MIB;
const ROOT_START: u64 = 128 * MIB;
/// A GPT ends with a copy of itself.
const TAIL: u64 = MIB;
const PI_KERNEL: &str = "kernel8.img";
const PC_KERNEL: &str = "EFI/BOOT/BOOTX64.EFI";
/// It has the drivers for the hardware of a real Pi.
const PI_SYSTEM: &str = "phone-pi4";

const PI_CONFIG: &str = "\
arm_64bit=1
kernel=kernel8.img
kernel_address=0x80000
upstream_kernel=1
device_tree=bcm2711-rpi-4-b.dtb
enable_gic=1
# The console is the PL011, at 115200 baud on header pins 8 and 10. The firmware reports there too.
enable_uart=1
uart_2ndstage=1
init_uart_baud=115200
init_uart_clock=48000000
gpio=14,15=a0
";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Its size, such as 4G [default: the power of two that leaves 256M or more free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    size: Option<u64>,
    #[command(flatten)]
    product: Product,
    /// A command to run on the console, as root, such as `sh`; none by default
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// The files that the board's firmware reads.
fn boot_files(image: &mut Image) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let kernel = fs::read(image.kernel.path())?;
    if image.options.system.board == Board::Pc {
        return Ok(vec![(PC_KERNEL, uefi::application(&kernel)?)]);
    }
    let firmware = Selection::new(Arch::Aarch64, ["raspi-firmware"]).alone().fetch()?;
    let (tree, (package, device_tree)) =
        (debian::Tree::unpack(&firmware)?, linux::real_pi4_device_tree()?);
    image.packages.extend(firmware.into_iter().chain([package]));
    let read = |path| {
        fs::read(tree.path().join(path)).with_context(|| format!("raspi-firmware has no {path}"))
    };
    Ok(vec![
        ("start4.elf", read("usr/lib/raspi-firmware/start4.elf")?),
        ("fixup4.dat", read("usr/lib/raspi-firmware/fixup4.dat")?),
        ("LICENCE.firmware", read("usr/share/doc/raspi-firmware/copyright")?),
        ("bcm2711-rpi-4-b.dtb", device_tree),
        ("config.txt", PI_CONFIG.into()),
        (PI_KERNEL, kernel),
    ])
}

fn boot_partition(files: &[(&str, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut bytes = Cursor::new(vec![0; (ROOT_START - BOOT_START) as usize]);
    let options =
        fatfs::FormatVolumeOptions::new().fat_type(fatfs::FatType::Fat32).bytes_per_cluster(1024);
    fatfs::format_volume(&mut bytes, options.volume_label(*b"BOOT       "))?;
    bytes.set_position(0);
    let volume = fatfs::FileSystem::new(&mut bytes, fatfs::FsOptions::new())?;
    for (path, contents) in files {
        for (end, _) in path.match_indices('/') {
            volume.root_dir().create_dir(&path[..end])?;
        }
        volume.root_dir().create_file(path)?.write_all(contents)?;
    }
    volume.unmount()?;
    Ok(bytes.into_inner())
}

fn write_table(out: &mut File, board: Board, size: u64) -> Result<()> {
    let spans = [(BOOT_START, ROOT_START - BOOT_START), (ROOT_START, size - TAIL - ROOT_START)];
    let [boot, root] = spans.map(|(start, len)| (start / SECTOR, len / SECTOR));
    if board == Board::Pi4 {
        let mut table =
            partitions::table(&[boot, root].map(|(start, len)| (start as u32, len as u32)));
        partitions::mark_fat(&mut table);
        return Ok(out.write_all_at(&table, 0)?);
    }
    gpt::mbr::ProtectiveMBR::with_lb_size((size / SECTOR - 1) as u32).overwrite_lba0(out)?;
    let mut disk = gpt::GptConfig::new().writable(true).create_from_device(out, None)?;
    disk.add_partition_at("boot", 1, boot.0, boot.1, EFI, 0)?;
    disk.add_partition_at("root", 2, root.0, root.1, LINUX_FS, 0)?;
    Ok(disk.write().map(drop)?)
}

/// Blocks of zeros stay holes.
fn write_sparsely(out: &File, offset: u64, bytes: &[u8]) -> Result<()> {
    static BLOCK: [u8; 1 << 16] = [0; _];
    for (at, block) in (offset..).step_by(BLOCK.len()).zip(bytes.chunks(BLOCK.len())) {
        if block != &BLOCK[..block.len()] {
            out.write_all_at(block, at)?;
        }
    }
    Ok(())
}

fn write_root(out: &File, tree: &Tree, uuid: u128, size: u64) -> Result<()> {
    let folder = tempfile::tempdir_in(cache::folder("")?)?;
    let path = folder.path().join("root");
    root::make_lasting(tree, uuid, size, &path)
        .context("cannot put the root on it; is --size too small?")?;
    let (volume, mut at, mut buffer) = (File::open(path)?, 0, vec![0; MIB as usize]);
    while let Ok(data) = seek(&volume, SeekFrom::Data(at)) {
        let len = volume.read_at(&mut buffer, data)?;
        write_sparsely(out, ROOT_START + data, &buffer[..len])?;
        at = data + len as u64;
    }
    Ok(())
}

pub fn command(Arguments { out, size, product, command }: Arguments) -> Result<u8> {
    let Product { linux_source, mut system, contents } = product;
    let board = system.board;
    ensure!(
        board != Board::Virt,
        "image is for --board pi4 or --board pc; virt boots what `build` writes"
    );
    if board == Board::Pi4 {
        system.system.get_or_insert(PI_SYSTEM.into());
    }
    let options = Options { system, contents, command, ..Options::default() };
    let layout = run::announce(&options)?;
    let name = &layout.name;
    ensure!(
        layout.abi == Abi::Linux
            && layout.served.contains("disks")
            && layout.console_machine().is_none(),
        "the system {name} cannot have its root on a disk; `build` writes a kernel that holds it"
    );
    if board == Board::Pi4 && !layout.gives_out("dt:brcm,bcm2711-genet-v5", 0) {
        host::note(format_args!(
            "{name} has no driver for the Pi's Ethernet; {PI_SYSTEM} has, and for its USB ports"
        ));
    }
    if options.command.is_empty() && layout.command.is_empty() && !layout.has_work() {
        host::note(
            "it will run nothing: give the system file [daemons], or ask for a shell with `-- sh`",
        );
    }
    // A card that is in use would be replaced under its run.
    let _claim = File::open(&out)
        .ok()
        .map(|file| file.try_lock().map(|()| file))
        .transpose()
        .with_context(|| format!("{} is in use", out.display()))?;

    let (uuid, mut tree) = (fastrand::u128(..), Tree::default());
    let mut image =
        Image::with_root(&options, layout, Streams::Console, Role::Installed(uuid, &mut tree))?;
    let least = (ROOT_START + TAIL + root::room_for(&tree)).next_multiple_of(MIB);
    let size = size.unwrap_or((least + 256 * MIB).next_power_of_two());
    ensure!(
        (least..2 << 40).contains(&size),
        "--size: it needs {}M or more, and under 2048G",
        least / MIB
    );
    let boot = boot_partition(&boot_files(&mut image)?)?;
    if let Some(folder) = linux_source {
        crate::linux::write_source(&image.containers, &folder)?;
    }
    replace(&out, |out| {
        out.set_len(size)?;
        write_table(out, board, size)?;
        write_sparsely(out, BOOT_START, &boot)?;
        write_root(out, &tree, uuid, size - TAIL - ROOT_START)?;
        Ok(out.sync_all()?)
    })?;
    image.save_manifest(&out.with_added_extension("manifest.json"))?;
    println!("{}", out.canonicalize()?.display());
    Ok(0)
}

/// The board that an image is for, and for a Pi its kernel: QEMU has no VideoCore that could load that.
pub fn examine(path: &Path) -> Result<(Board, Vec<u8>)> {
    let (mut bytes, mut kernel) = (vec![0; (ROOT_START - BOOT_START) as usize], Vec::new());
    let is_whole = File::open(path)?.read_exact_at(&mut bytes, BOOT_START).is_ok();
    let volume = fatfs::FileSystem::new(Cursor::new(bytes), fatfs::FsOptions::new())
        .ok()
        .filter(|_| is_whole);
    let open = |name| volume.as_ref().and_then(|it| it.root_dir().open_file(name).ok());
    match (open(PI_KERNEL), open(PC_KERNEL)) {
        (Some(mut file), _) => Ok(file.read_to_end(&mut kernel).map(|_| (Board::Pi4, kernel))?),
        (_, Some(_)) => Ok((Board::Pc, kernel)),
        _ => bail!("it is not what `image` writes"),
    }
}
