//! What goes on a board: `image`, daemons, the first words of a boot, large RAM and the debugger's symbols.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::invoke;
use super::job::{Case, Job, cases};
use super::matrix::{Matrix, TIME_LIMIT, Target};
use crate::board::Board;
use crate::image::{Image, Streams};
use crate::run::{self, Outcome};
use crate::system::Class;
use crate::{host, tools};

const BOOTED: &[Case] = cases![a_daemon_restarts_and_keeps_its_data_across_a_reboot];
const HOSTED: &[Case] =
    cases![daemons_run_beside_a_command, wrong_calls_are_refused, the_debugger_has_every_service];
const LONGER: &[Case] = cases![the_usual_image_has_a_shell_if_asked];
const BRIDGE: &[Case] = cases![a_container_drives_a_host_bridge_and_the_xhci_behind_it];
const LARGE: &[Case] = cases![eight_gigabytes_are_usable];

pub fn plan(matrix: &Matrix) -> Result<Vec<Job>> {
    let (whole, mut jobs) = (matrix.asks_for("images"), Vec::new());
    for target in matrix.of_system("phone", &Board::ALL) {
        let tables = [
            ("images/hosted", HOSTED, target.board == Board::Virt),
            ("images/booted", BOOTED, target.board != Board::Virt),
            ("images/usual", LONGER, whole && target.board != Board::Virt),
            ("images/bridge", BRIDGE, whole && target.board == Board::Virt),
            ("images/large", LARGE, whole && target.board != Board::Pi4),
        ];
        jobs.extend(tables.iter().filter(|it| it.2).map(|it| Job::from_table(it.0, &target, it.1)));
    }
    Ok(jobs)
}

/// `tests/systems/daemons.toml`, and `more`.
fn system(folder: &Path, more: &str) -> Result<String> {
    let (base, path) =
        (host::workspace().join("tests/systems/daemons.toml"), folder.join("own.toml"));
    fs::write(&path, format!("format = 1\nextends = {}\n{more}", serde_json::json!(base)))?;
    Ok(format!("--system={}", path.display()))
}

const FIXED: &str = "[network.eth0]\naddress = \"10.0.2.77/25\"\ngateway = \"10.0.2.2\"\nname-servers = [\"10.0.2.3\"]\n";

fn write(board: Board, file: &Path, arguments: &[&str]) -> Result<Outcome> {
    invoke::finish(
        invoke::xtask()
            .args(["image", &format!("--board={board}"), "--out"])
            .arg(file)
            .args(arguments),
    )
}

/// Returns the console's text.
fn boot(file: &Path, input: &str, status: u8) -> Result<String> {
    let (typed, mut run) = (file.with_extension("input"), invoke::xtask());
    fs::write(&typed, input)?;
    run.args(["run", &format!("--timeout={}", TIME_LIMIT.as_secs()), "--image"]).arg(file);
    let outcome = invoke::finish(run.stdin(fs::File::open(typed)?))?;
    let console = String::from_utf8_lossy(&outcome.stdout).replace('\r', "");
    outcome.gives(status, &outcome.stdout).with_context(|| console.clone())?;
    Ok(console)
}

fn has_in_order(mut text: &str, parts: &[&str]) -> Result<()> {
    let whole = text;
    for part in parts {
        text = text
            .split_once(part)
            .with_context(|| format!("`{part}` is missing or out of place in\n{whole}"))?
            .1;
    }
    Ok(())
}

fn a_daemon_restarts_and_keeps_its_data_across_a_reboot(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    // QEMU's Pi has no Ethernet.
    let (file, has_link) = (folder.path().join("board.img"), target.board == Board::Pc);
    let system = system(folder.path(), if has_link { FIXED } else { "" })?;
    write(target.board, &file, &[&system])?
        .gives(0, format!("{}\n", file.canonicalize()?.display()))?;
    for first in [1, 3] {
        let console = boot(&file, "echo $((6 * 7)) is root\n", 0)?;
        let lives =
            [first, first + 1].map(|life| format!("life {life}: 65534 65534 nobody hello there\n"));
        let parts = [
            "tessera: booting",
            "tessera: starting",
            &lives[0],
            "counter ended with status 137",
            &lives[1],
            "tries 2",
            "launch: restarting",
        ];
        has_in_order(&console, &parts)?;
        has_in_order(
            &console,
            if has_link { &["inet 10.0.2.77/25", "default via 10.0.2.2"] } else { &[] },
        )?;
        ensure!(
            !console.contains("42 is root") && !console.contains("10.0.2.15"),
            "it has a shell or a lease:\n{console}"
        );
    }
    let mut check = tools::e2fs::command("e2fsck")?;
    let report =
        host::output(check.arg("-fn").arg(format!("{}?offset={}", file.display(), 128 << 20)))?;
    ensure!(!report.contains("journal"), "the root was not left clean: {report}");
    Ok(())
}

/// On the Pi, that has Linux's drivers for the hardware that QEMU lacks.
fn the_usual_image_has_a_shell_if_asked(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("board.img");
    let written = write(target.board, &file, &["--size=300M", "--", "sh"])?;
    written.gives(0, &written.stdout)?;
    let console =
        boot(&file, "echo $((6 * 7)) is root; cat /sys/services/*/state | sort -u; exit 5\n", 5)?;
    has_in_order(&console, &["42 is root\nrunning\nlaunch: the command ended"])?;
    let manifest = fs::read_to_string(file.with_added_extension("manifest.json"))?;
    let wanted = ["raspi-firmware", "\"ethernet\"", "\"usb\""];
    ensure!(
        target.board == Board::Pc || wanted.iter().all(|it| manifest.contains(it)),
        "{manifest}"
    );
    Ok(())
}

/// As it does the Pi's, whose own driver cannot be tried here.
fn a_container_drives_a_host_bridge_and_the_xhci_behind_it(target: &Target) -> Result<()> {
    let tables = "[services.usb]\ndevices = [\"dt:pci-host-ecam-generic\"]\ndma = \"32M\"\n\
        [services.usb.linux]\nconfig = [\"PCI_HOST_GENERIC\", \"USB_XHCI_PCI\", \"USB_STORAGE\"]";
    let (stick, contents) =
        (tempfile::NamedTempFile::new()?, Vec::from_iter((0..1 << 16).map(|_| fastrand::u8(..))));
    fs::write(&stick, &contents)?;
    // The larger window for configuration would not fit in an area, and only the first slot's pins are connected.
    let drive = format!("if=none,id=stick,format=raw,file={}", run::escape(stick.path()));
    let devices = [
        "-M",
        "highmem-ecam=off",
        "-device",
        "qemu-xhci,addr=4",
        "-drive",
        &drive,
        "-device",
        "usb-storage,drive=stick",
    ];
    let devices = devices.map(|it| format!("--qemu-arg={it}"));
    let options =
        Vec::from_iter(devices.iter().map(|it| &**it).chain(["--no-iommu", "--network=none"]));
    let script = "until [ -e /dev/sda ]; do sleep 0.2; done; cat /dev/sda";
    invoke::run(&target.with_services(tables)?, &options, &["sh", "-c", script])?
        .gives(0, contents)
        .map(drop)
}

fn daemons_run_beside_a_command(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (system, mut run) = (system(folder.path(), FIXED)?, invoke::xtask());
    run.args([
        "run",
        &system,
        &format!("--board={}", target.board),
        &format!("--timeout={}", TIME_LIMIT.as_secs()),
    ]);
    run.args([
        "--",
        "sh",
        "-c",
        "until [ -e /tmp/done ]; do sleep 0.1; done; cat /etc/resolv.conf",
    ]);
    invoke::finish(&mut run)?.gives(0, "nameserver 10.0.2.3\n")?.says(&[
        "life 2: 65534",
        "tries 2",
        "inet 10.0.2.77/25",
    ])
}

fn wrong_calls_are_refused(_: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("kept");
    fs::write(&file, "mine")?;
    for (board, tables, option, reason) in [
        (Board::Virt, "", "--size=1G", "pi4 or --board pc"),
        (Board::Pc, "", "--size=100M", "--size: it needs"),
        (
            Board::Pc,
            "[daemons.a]\ncommand = [\"sh\"]\nuser = \"who\"",
            "--size=1G",
            "own.toml:3: the daemon a: the root's /etc/passwd has no user `who`",
        ),
        (Board::Pc, "[daemons.a]\ncommand = [\"/lost\"]", "--size=1G", "the root has no /lost"),
        (Board::Pc, "[daemons.a]\nuser = \"root\"", "--size=1G", "needs a `command`"),
        (
            Board::Pc,
            "[network.eth0]\naddress = \"10.0.0.1\"",
            "--size=1G",
            "is not an address such as",
        ),
        (
            Board::Pc,
            "[network.eth0]\naddress = \"10.0.0.1/24\"\ngateway = \"10.0.1.1\"",
            "--size=1G",
            "not another host",
        ),
    ] {
        write(board, &file, &[&system(folder.path(), tables)?, option])?
            .gives(125, "")?
            .says(&[reason])?;
    }
    invoke::finish(invoke::xtask().args(["run", "--timeout=9", "--image"]).arg(&file))?
        .gives(125, "")?
        .says(&["not what `image` writes"])?;
    ensure!(fs::read(&file)? == b"mine", "a refusal has changed the file");
    Ok(())
}

fn the_debugger_has_every_service(target: &Target) -> Result<()> {
    let mut options = target.options()?;
    (options.machine.gdb, options.command) = (true, vec!["uname".into()]);
    let mut image = Image::build(&options, Streams::OutputOnly)?;
    let script = fs::read_to_string(image.gdb_script.as_ref().context("there is no script")?)?;
    let mut places = Vec::from_iter(
        script.lines().filter(|it| it.starts_with("add-")).filter_map(|it| it.rsplit(' ').next()),
    );
    places.sort_unstable();
    places.dedup();
    let services = image.layout.domains.iter().filter(|it| it.class != Class::Ic0).count();
    ensure!(
        script.starts_with("file ") && places.len() == services,
        "some of {services} services share addresses:\n{script}"
    );
    // They run where the script says.
    image.options.machine.gdb = false;
    run::capture_image(&image, b"")?.gives(0, "Linux\n").map(drop)
}

fn eight_gigabytes_are_usable(target: &Target) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let disk = format!("--disk={}", folder.path().join("disk").display());
    // The file's pages then lie above 4 GiB, and outside the window.
    let script = "awk '/MemTotal/ { print int($2 / 1048576 + 0.5) }' /proc/meminfo; mount -o remount,size=6g /tmp &&
        fallocate -l 4500M /tmp/low && head -c 3000000 /dev/urandom | tee /tmp/high >/data/high &&
        sync && echo 3 >/proc/sys/vm/drop_caches && cmp /tmp/high /data/high";
    invoke::run(target, &["--mem=8G", &disk], &["sh", "-c", script])?.gives(0, "8\n").map(drop)
}
