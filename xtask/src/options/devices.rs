//! The options that give a machine its disk and its network.

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};

use super::{Adapter, Controller, Machine, parse_size};
use crate::board::Board;
use crate::system::Layout;

/// A root of more bytes than this is paged in from a disk.
const LARGE_ROOT: u64 = 64 << 20;

#[derive(Clone, Debug, clap::Args)]
pub struct Devices {
    /// An ext4 image to mount at /data; made if it is missing
    #[arg(long, value_name = "FILE")]
    pub disk: Option<PathBuf>,
    /// The size of the disk, if it has to be made [default: 8G]
    #[arg(long, value_name = "SIZE", requires = "disk", value_parser = parse_size)]
    pub disk_size: Option<u64>,
    /// What the disk hangs on [default: virtio]
    #[arg(long, value_enum, value_name = "KIND", requires = "disk")]
    pub disk_controller: Option<Controller>,
    /// Attach the disk, and leave mounting it to the command
    #[arg(long, requires = "disk", hide = true)]
    pub no_mount: bool,
    /// Lead a TCP port of the host's loopback to the guest
    #[arg(long, value_name = "HOST:GUEST")]
    pub forward: Vec<Forward>,
    /// What the guest's link reaches [default: restricted]
    #[arg(long, value_enum)]
    pub network: Option<Network>,
    /// The link's hardware [default: virtio, or usb on pi4]
    #[arg(long, value_enum)]
    pub adapter: Option<Adapter>,
    /// One more virtio link, whose other end is QEMU's netdev, such as socket,listen=127.0.0.1:7000
    #[arg(long, value_name = "NETDEV")]
    pub link: Vec<String>,
    /// Leave out the IOMMU that virt and pc have under Tessera
    #[arg(long)]
    pub no_iommu: bool,
    /// Where the root is, whatever its size
    #[arg(long, value_enum, hide = true)]
    pub root_in: Option<Medium>,
    /// One more argument for QEMU, after xtask's own
    #[arg(long, value_name = "ARG", allow_hyphen_values = true, hide = true)]
    pub qemu_arg: Vec<OsString>,
}

/// Unlike the command line's, this default has no link: a test that needs one asks for it.
impl Default for Devices {
    fn default() -> Self {
        Self {
            disk: None,
            disk_size: None,
            disk_controller: None,
            no_mount: false,
            forward: Vec::new(),
            network: Some(Network::None),
            adapter: None,
            link: Vec::new(),
            no_iommu: false,
            root_in: None,
            qemu_arg: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Network {
    /// Only what --forward leads in
    Restricted,
    /// Whatever the host can reach
    Open,
    /// There is no link
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Medium {
    Ram,
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forward {
    pub host: u16,
    pub guest: u16,
}

impl FromStr for Forward {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = |text: &str| text.parse().ok().map(NonZeroU16::get);
        let ports = text.split_once(':').and_then(|(host, guest)| port(host).zip(port(guest)));
        let (host, guest) = ports.ok_or("expected HOST:GUEST, two ports from 1 to 65535")?;
        Ok(Self { host, guest })
    }
}

impl Machine {
    /// What the machine's link reaches on `board`.
    pub fn network(&self, board: Board) -> Network {
        // Frames arrive in host time, so a run with a link does not repeat exactly.
        let unwanted = (self.icount || board == Board::Pi4) && self.devices.link_option().is_none();
        let usual = if unwanted { Network::None } else { Network::Restricted };
        self.devices.network.unwrap_or(usual)
    }

    /// The hardware of its link on `board`, if it has one.
    pub fn adapter(&self, board: Board) -> Option<Adapter> {
        let adapter = self.devices.adapter.unwrap_or(Adapter::usual(board));
        (self.network(board) != Network::None).then_some(adapter)
    }

    /// Where a root of `size` bytes goes, on a system that can read disks.
    pub fn root_medium(&self, board: Board, size: u64) -> Medium {
        let ram = self.ram(board);
        // A disk would keep a counted run from repeating, and QEMU's SD card is slow.
        let prefers_ram = self.icount || board == Board::Pi4;
        let most = if prefers_ram { ram / 4 } else { LARGE_ROOT.min(ram / 4) };
        let usual = if size > most { Medium::Disk } else { Medium::Ram };
        self.devices.root_in.unwrap_or(usual)
    }

    /// Whether it has virtio's source of entropy, which also answers in host time.
    pub fn has_entropy(&self, board: Board) -> bool {
        board != Board::Pi4 && !self.icount
    }
}

impl Devices {
    pub fn controller(&self) -> Controller {
        self.disk_controller.unwrap_or_default()
    }

    /// How many of the `--qemu-arg`s mention `word`.
    pub fn extra(&self, word: &str) -> usize {
        self.qemu_arg.iter().filter(|arg| arg.to_string_lossy().contains(word)).count()
    }

    /// How many disks `--qemu-arg` adds.
    pub fn extra_disks(&self) -> usize {
        ["virtio-blk-pci", "if=virtio", "if=sd"].map(|word| self.extra(word)).iter().sum()
    }

    /// An option that asks for a link, if one was given.
    fn link_option(&self) -> Option<&'static str> {
        let options = [
            ("--forward", !self.forward.is_empty()),
            ("--adapter", self.adapter.is_some()),
            ("--network", self.network.is_some_and(|it| it != Network::None)),
        ];
        options.into_iter().find_map(|(option, given)| given.then_some(option))
    }

    /// Refuses a device that no service of the system drives.
    pub fn check_drivers(&self, layout: &Layout, board: Board) -> Result<()> {
        for (option, given, interface) in [
            ("--disk", self.disk.is_some(), "disks"),
            ("--link", !self.link.is_empty(), "links"),
            ("--root-in disk", self.root_in == Some(Medium::Disk), "disks"),
            (self.link_option().unwrap_or_default(), self.link_option().is_some(), "links"),
        ] {
            let name = &layout.name;
            ensure!(
                !given || layout.served.contains(interface),
                "{option}: the system {name} has no `{interface}`"
            );
        }
        if let Some(controller) = self.disk_controller {
            ensure!(
                layout.gives_out(&controller.pattern(), controller.class()),
                "--disk-controller {controller}: no service of {} has `{}` in its `devices`",
                layout.name,
                controller.pattern()
            );
        }
        if let Some(option) = self.link_option() {
            let adapter = self.adapter.unwrap_or(Adapter::usual(board));
            let (pattern, name, other) = (adapter.pattern(board), &layout.name, adapter.system());
            ensure!(
                adapter.is_driven(layout, board),
                "{option}: nothing in the system {name} drives the {adapter} adapter of {board}; \
                 use --system {other}, or give a service the device `{pattern}`"
            );
        }
        Ok(())
    }

    /// Refuses what would not reach the machine that the command runs in, or would leave a guest's DMA unconfined.
    pub fn check_machines(&self, layout: &Layout) -> Result<()> {
        for (name, machine) in layout.machines() {
            ensure!(
                !(self.no_iommu && machine.has_device),
                "--no-iommu: the machine {name} drives a device"
            );
            let (is_users, has_disks) = (machine.has_console, !machine.disks.is_empty());
            let takes_disk = if self.controller() == Controller::Virtio {
                has_disks
            } else {
                machine.has_device
            };
            ensure!(
                !is_users || self.disk.is_none() || takes_disk,
                "--disk: the machine {name} is not given it"
            );
            ensure!(
                !is_users || self.root_in != Some(Medium::Disk) || has_disks,
                "--root-in: the machine {name} has no `disks`"
            );
            if let Some(option) = self.link_option().filter(|_| is_users) {
                ensure!(machine.link.is_some(), "{option}: the machine {name} has no `link`");
            }
        }
        Ok(())
    }

    pub(super) fn check(&self, board: Board) -> Result<()> {
        if board == Board::Pi4 {
            ensure!(self.disk_controller.is_none(), "--disk-controller: pi4's disk is its SD card");
            ensure!(self.link.is_empty(), "--link: QEMU's pi4 has no PCI");
            let adapter = self.adapter.unwrap_or(Adapter::Usb);
            ensure!(
                adapter == Adapter::Usb,
                "--adapter {adapter}: QEMU's pi4 has no PCI; use `usb`"
            );
        }
        if let Some(option) = self.link_option() {
            let has_link = self.network != Some(Network::None);
            ensure!(has_link, "{option} needs a link, which --network none leaves out");
        }
        for (index, Forward { host, .. }) in self.forward.iter().enumerate() {
            let again = self.forward[..index].iter().any(|earlier| earlier.host == *host);
            ensure!(!again, "--forward: the host's port {host} is given twice");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::SystemOptions;

    #[test]
    fn a_forward_is_two_ports_and_no_address() {
        assert_eq!("8080:80".parse(), Ok(Forward { host: 8080, guest: 80 }));
        for wrong in ["80", "0:80", "80:0", "65536:80", "0.0.0.0:80:80", "80:", "a:b"] {
            assert!(wrong.parse::<Forward>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_driver_counts_whether_or_not_it_is_coalesced() {
        let forward = vec![Forward { host: 1, guest: 1 }];
        let devices = Devices { disk: Some("disk".into()), forward, ..Devices::default() };
        for system in ["phone", "strict"] {
            let options = SystemOptions { system: Some(system.into()), ..SystemOptions::default() };
            let mut layout = Layout::resolve(&options).unwrap();
            devices.check_drivers(&layout, Board::Virt).unwrap();
            layout.served.remove("links");
            let refusal = devices.check_drivers(&layout, Board::Virt).unwrap_err();
            assert!(refusal.to_string().contains("--forward"));
        }
    }

    #[test]
    fn an_adapter_needs_a_service_that_is_given_it() {
        let phone = Layout::resolve(&SystemOptions::default()).unwrap();
        for (board, adapter, hint) in [
            (Board::Pi4, None, "`dt:brcm,bcm2835-usb`"),
            (Board::Virt, Some(Adapter::Usb), "`pci:1b36:000d`"),
            (Board::Pc, Some(Adapter::E1000e), "`pci:8086:10d3`"),
        ] {
            let unasked = Devices { network: None, ..Devices::default() };
            unasked.check_drivers(&phone, board).unwrap();
            let devices = Devices { adapter, network: Some(Network::Open), ..unasked };
            let refusal = devices.check_drivers(&phone, board).unwrap_err().to_string();
            assert!(refusal.contains(hint), "{refusal}");
            let system = Some(adapter.unwrap_or(Adapter::Usb).system().into());
            let advised = Layout::resolve(&SystemOptions { system, ..Default::default() }).unwrap();
            devices.check_drivers(&advised, board).unwrap();
        }
    }

    #[test]
    fn a_controller_needs_a_service_that_names_it() {
        let layout = Layout::resolve(&SystemOptions::default()).unwrap();
        let on = |controller| Devices { disk_controller: Some(controller), ..Devices::default() };
        on(Controller::Virtio).check_drivers(&layout, Board::Virt).unwrap();
        let refusal = on(Controller::Nvme).check_drivers(&layout, Board::Virt).unwrap_err();
        assert!(refusal.to_string().contains("pci:1b36:0010"));
    }

    #[test]
    fn a_root_goes_on_a_disk_when_it_is_large_or_crowds_ram() {
        let medium = |board, mem: u64, size: u64| {
            Machine { mem: mem << 20, ..Machine::default() }.root_medium(board, size << 20)
        };
        assert_eq!(medium(Board::Virt, 1024, 64), Medium::Ram);
        assert_eq!(medium(Board::Virt, 1024, 65), Medium::Disk);
        assert_eq!(medium(Board::Pc, 128, 33), Medium::Disk);
        assert_eq!(medium(Board::Pi4, 2048, 240), Medium::Ram);
        assert_eq!(medium(Board::Pi4, 2048, 241), Medium::Disk);
    }

    #[test]
    fn a_link_is_restricted_unless_it_is_asked_to_be_open() {
        let devices = Devices { network: None, ..Devices::default() };
        let mut machine = Machine { devices, ..Machine::default() };
        assert_eq!(machine.network(Board::Virt), Network::Restricted);
        assert_eq!(machine.network(Board::Pi4), Network::None);
        machine.icount = true;
        assert_eq!(machine.network(Board::Pc), Network::None);
        machine.devices.forward.push(Forward { host: 1, guest: 1 });
        assert_eq!(machine.network(Board::Pc), Network::Restricted);
        assert_eq!(machine.adapter(Board::Pi4), Some(Adapter::Usb));
    }
}
