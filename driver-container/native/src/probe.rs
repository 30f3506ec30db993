//! Matches devices to drivers, shares the DMA arena out, and names what the drivers make.

use alloc::boxed::Box;
use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::hardware::{Export, Role};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Peer, log};

use crate::character::Character;
use crate::disk::Disk;
use crate::framebuffer::Framebuffer;
use crate::io::{Claimed, Dma, devmgr};
use crate::mailbox::Mailbox;
use crate::rtc::Rtc;
use crate::rtc::cmos::{Cmos, Ports};
use crate::rtc::pl031::Pl031;
use crate::sd::{self, Quirks, Sd};
use crate::virtio::block::Block;
use crate::virtio::entropy::Entropy;
use crate::virtio::net::Net;
use crate::virtio::pci::Pci;

/// Devices start in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    VirtioBlock,
    VirtioNet,
    VirtioEntropy,
    Mailbox,
    /// The Pi 4's own SD controller, the older one that it also has, and one on PCI.
    Emmc2,
    Emmc,
    PciSd,
    Pl031,
    Cmos,
}

impl Kind {
    fn of(device: &Claimed) -> Option<Self> {
        let claim = device.description();
        Some(match (claim.vendor, claim.product, device.compatible()) {
            // The lower numbers are those of devices that also have the legacy interface.
            (0x1af4, 0x1042 | 0x1001, _) => Self::VirtioBlock,
            (0x1af4, 0x1041 | 0x1000, _) => Self::VirtioNet,
            (0x1af4, 0x1044 | 0x1005, _) => Self::VirtioEntropy,
            (.., b"brcm,bcm2835-mbox") => Self::Mailbox,
            (.., b"brcm,bcm2711-emmc2") => Self::Emmc2,
            (.., b"brcm,bcm2835-sdhci") => Self::Emmc,
            (.., b"arm,pl031") => Self::Pl031,
            (.., b"PNP0B00") => Self::Cmos,
            _ if claim.class >> 8 == 0x0805 => Self::PciSd,
            _ => return None,
        })
    }

    /// The most DMA memory that its driver has a use for.
    fn appetite(self) -> usize {
        match self {
            Self::VirtioBlock => Block::<Pci>::MEMORY,
            Self::VirtioNet => Net::<Pci>::MEMORY,
            Self::VirtioEntropy | Self::Mailbox => PAGE_SIZE,
            Self::Emmc2 | Self::Emmc | Self::PciSd => sd::MEMORY,
            Self::Pl031 | Self::Cmos => 0,
        }
    }

    fn export(self) -> (Role, Export) {
        let (role, pattern, major, minor, minors, mode) = match self {
            Self::VirtioBlock => (Role::Disk, "vd?", 254, 0, 16, 0o600),
            Self::VirtioNet => (Role::Link, "eth#", 0, 0, 0, 0),
            Self::VirtioEntropy => (Role::Character, "hwrng", 10, 183, 1, 0o600),
            Self::Mailbox => (Role::Character, "fb#", 29, 0, 1, 0o600),
            Self::Emmc2 | Self::Emmc | Self::PciSd => (Role::Disk, "mmcblk#", 179, 0, 8, 0o600),
            Self::Pl031 | Self::Cmos => (Role::Character, "rtc#", 252, 0, 1, 0o600),
        };
        let number = DeviceNumber { major, minor };
        let mut export = Export { number, minors, mode, ..Export::default() };
        export.name[..pattern.len()].copy_from_slice(pattern.as_bytes());
        (role, export)
    }
}

/// The most that any one device gets of `total` bytes: what the modest leave, split among the rest.
fn fair_share(mut appetites: Vec<usize>, mut total: usize) -> usize {
    appetites.sort_unstable_by_key(|&appetite| core::cmp::Reverse(appetite));
    while let Some(least) = appetites.pop_if({
        let share = total / appetites.len().max(1);
        move |least| *least <= share
    }) {
        total -= least;
    }
    total.checked_div(appetites.len()).unwrap_or(usize::MAX) / PAGE_SIZE * PAGE_SIZE
}

/// A driver's place in its list is its unit's number, so one that fails after a restart moves no other.
type ByUnit<T> = Vec<Option<&'static T>>;

#[derive(Default)]
pub struct Devices {
    pub disks: ByUnit<dyn Disk>,
    pub links: ByUnit<Net<Pci>>,
    pub characters: ByUnit<dyn Character>,
    /// The number that devmgr gave each character device.
    pub numbers: Mutex<Vec<(DeviceNumber, u32)>>,
    pub mailbox: Option<&'static Mailbox>,
    working: Vec<(Kind, u32)>,
}

fn put<T: ?Sized>(list: &mut ByUnit<T>, device: &Claimed, driver: Box<T>) {
    let index = device.unit().0 as usize;
    list.resize_with(list.len().max(index + 1), || None);
    list[index] = Some(Box::leak(driver));
}

impl Devices {
    pub fn probe() -> Self {
        let mut found: Vec<_> = Claimed::all()
            .filter_map(|claimed| {
                let device = claimed.inspect_err(|errno| log!("cannot claim a device: {errno:?}"));
                let device = device.ok()?;
                Some((Kind::of(&device)?, device))
            })
            .collect();
        found.sort_by_key(|(kind, _)| *kind);
        let arena = found.iter().map(|(_, device)| device.arena().size()).max().unwrap_or(0);
        let share = fair_share(found.iter().map(|(kind, _)| kind.appetite()).collect(), arena);

        let (mut devices, mut used) = (Self::default(), 0);
        for (kind, device) in &found {
            let (mut arena, len) = (device.arena(), kind.appetite().min(share));
            let memory = arena.take(used.min(arena.size()), 1).and_then(|_| arena.take(len, 1));
            used += len;
            match memory
                .ok_or(Errno::ENOMEM)
                .and_then(|memory| devices.start(*kind, device, memory))
            {
                Ok(()) => devices.working.push((*kind, device.unit().0)),
                Err(Errno::ENOMEDIUM) => {}
                Err(errno) => log!("cannot start device {} ({kind:?}): {errno:?}", device.unit().0),
            }
        }
        devices
    }

    fn start(&mut self, kind: Kind, device: &Claimed, memory: Dma) -> Result<()> {
        match kind {
            Kind::VirtioBlock => {
                put(&mut self.disks, device, Box::new(Block::new(Pci::new(device)?, memory)?));
            }
            Kind::VirtioNet => {
                put(&mut self.links, device, Box::new(Net::new(Pci::new(device)?, memory)?));
            }
            Kind::VirtioEntropy => {
                self.add_character(device, Entropy::new(Pci::new(device)?, memory)?);
            }
            Kind::Mailbox => {
                let mailbox = device.registers(0).and_then(|it| Mailbox::new(it, memory));
                let mailbox = &*Box::leak(Box::new(mailbox.ok_or(Errno::EPROTO)?));
                self.mailbox = Some(mailbox);
                self.add_character(device, Framebuffer::new(device.clone(), mailbox));
            }
            Kind::Pl031 => {
                let chip = device.registers(0).and_then(Pl031::new).ok_or(Errno::EPROTO)?;
                self.add_character(device, Rtc::new(chip, Peer::new()));
            }
            Kind::Cmos => {
                let ports = Ports(device.description().regions[0].physical as u16);
                self.add_character(device, Rtc::new(Cmos(ports), Peer::new()));
            }
            Kind::Emmc2 | Kind::Emmc | Kind::PciSd => {
                let driver = self.start_card(kind, device, memory)?;
                put(&mut self.disks, device, Box::new(driver));
            }
        }
        Ok(())
    }

    fn add_character(&mut self, device: &Claimed, driver: impl Character + 'static) {
        put(&mut self.characters, device, Box::new(driver));
    }

    fn start_card(&self, kind: Kind, device: &Claimed, memory: Dma) -> Result<impl Disk + use<>> {
        let registers = device.registers(0).and_then(sd::with_card).ok_or(Errno::ENOMEDIUM)?;
        // The Pi has one slot. On a real board, the older controller has the radio.
        if kind == Kind::Emmc && self.working.iter().any(|(kind, _)| *kind == Kind::Emmc2) {
            return Err(Errno::ENOMEDIUM);
        }
        // The firmware's numbers for the two clocks.
        let clock = [(Kind::Emmc, 1), (Kind::Emmc2, 12)].into_iter().find(|it| it.0 == kind);
        let quirks = Quirks {
            clock_hz: clock.and_then(|(_, clock)| self.mailbox?.clock_hz(clock)),
            is_bcm2835: kind == Kind::Emmc,
        };
        let (bit, _) = devmgr().connect(device.unit(), 0)?;
        sd::reset(&registers)?;
        devmgr().allow_dma(device.unit())?;
        Sd::new(registers, sd::Line(bit), quirks, memory)
    }

    pub fn export(&self) {
        for &(kind, index) in &self.working {
            let (role, export) = kind.export();
            match devmgr().export(role, &Export { index, ..export }) {
                Ok(number) if role == Role::Character => self.numbers.lock().push((number, index)),
                Ok(_) => {}
                Err(errno) => log!("cannot export device {index} ({kind:?}): {errno:?}"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hungry_devices_split_what_the_modest_leave() {
        let pages = |counts: &[usize]| counts.iter().map(|count| count * PAGE_SIZE).collect();
        assert_eq!(fair_share(pages(&[500, 1, 500, 20]), 122 * PAGE_SIZE), 50 * PAGE_SIZE);
        assert!(fair_share(pages(&[500, 1]), 501 * PAGE_SIZE) >= 500 * PAGE_SIZE);
        assert_eq!(fair_share(pages(&[1]), 0), 0);
    }
}
