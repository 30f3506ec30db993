//! How driver containers get their devices from devmgr, and how what they make of them reaches fs and net.
//!
//! The system file says which devices each container may have, and devmgr knows a container by its
//! domain. A container that restarts makes the same calls again, and gets the same answers.

use tessera_runtime::{interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;
use crate::files::DeviceNumber;

/// One of a container's devices. They are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(pub u32);

word!(newtype Unit);

/// A name, padded with NUL bytes.
pub type Label = [u8; 24];

/// A device's registers: a `reg` entry of the device tree, a PCI BAR, or I/O ports. A PCI host bridge's last
/// is the start of its window.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Region {
    /// Where it lies in the container's area, or 0 for ports. Pages with an MSI-X table are left out.
    pub address: u64,
    /// The physical address, or the first port.
    pub physical: u64,
    /// 0 if there is no such region.
    pub len: u64,
}

/// The container's one piece of memory for DMA, which is physically contiguous. Where devices do not
/// see the CPU's caches it is mapped uncached, so barriers suffice, and atomics must not be used in it.
/// After a restart it holds what it held before.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct DmaMemory {
    /// Where it lies in the container's area.
    pub address: u64,
    /// Where this device sees it.
    pub bus_address: u64,
    pub len: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Claim {
    /// The `compatible` string that the system file named, or the ACPI id of a PC's fixed device, such
    /// as `PNP0B00`. It is empty for a PCI function.
    pub compatible: [u8; 48],
    pub vendor: u16,
    pub product: u16,
    /// PCI's class, subclass and programming interface.
    pub class: u32,
    /// The bus, device and function, in 8, 5 and 3 bits.
    pub location: u32,
    /// The rate of its first clock if the device tree fixes that, or 0.
    pub clock_hz: u32,
    pub regions: [Region; 6],
    pub dma: DmaMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It serves [`Disks`](crate::disks::Disks).
    Disk,
    /// It serves [`Links`](crate::links::Links).
    Link,
    /// It serves [`Device`](crate::device::Device).
    Character,
}

word!(
    enum Role {
        Disk,
        Link,
        Character,
    }
);

/// Something that a container offers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Export {
    /// From a container, a pattern in which `#` stands for a number and `?` for a letter, such as `eth#`
    /// or `vd?`. devmgr takes the first name that is free.
    pub name: Label,
    /// From a container, the number that goes with the pattern's first name. Links have none.
    pub number: DeviceNumber,
    /// How many minor numbers each name has: more than one for a disk's partitions.
    pub minors: u32,
    /// The node's permission bits.
    pub mode: u32,
    /// What tells it from the container's others in the same role.
    pub index: u32,
    /// The container's domain, for [`Peer::in_domain`](tessera_runtime::Peer::in_domain). devmgr sets it.
    pub domain: u32,
}

/// Served by devmgr, for containers.
#[interface("hardware")]
pub trait Hardware {
    /// Maps a device's registers and the DMA memory into the caller, and describes them. A PCI function
    /// cannot do DMA until [`allow_dma`](Self::allow_dma). `ENODEV` past the caller's last device.
    /// After a restart it waits, for 100 ms or so, while the functions whose configuration the container
    /// had written are reset.
    fn claim(&self, unit: Unit, into: &mut Claim) -> Result<()>;
    /// Gives the device bits in the caller's [interrupt word](tessera_runtime::native::interrupts).
    /// Returns the first, and how many MSI-X vectors, up to `vectors`, follow one another from there.
    /// If that is 0, the one bit is a wired line, which other devices may share. The first call that gets
    /// vectors fixes the most that the function can have. `EIO` if it is in a low-power state.
    fn connect(&self, unit: Unit, vectors: u32) -> Result<(u32, u32)>;
    /// Makes a PCI function a bus master. Reset it first: it may still hold an earlier driver's queues.
    fn allow_dma(&self, unit: Unit) -> Result<()>;
    /// Reads the aligned word at `offset` in a PCI function's configuration space.
    fn read_config(&self, unit: Unit, offset: u32) -> Result<u32>;
    /// Maps memory that the firmware behind a mailbox keeps outside RAM, such as a framebuffer, uncached.
    /// Returns its address in the caller's area.
    fn map_firmware_memory(&self, unit: Unit, bus_address: u64, len: u64) -> Result<u64>;
    /// Names something, and registers it with fs or offers it to net. Returns its number. The container
    /// must already serve it: fs reads a disk's partitions during this call.
    fn export(&self, role: Role, export: &Export) -> Result<DeviceNumber>;
    /// Writes 1, 2 or 4 aligned bytes of a PCI function's configuration space. Where its registers lie
    /// and how it interrupts stay devmgr's: a write to a BAR puts back the address that devmgr chose,
    /// and one to the MSI or MSI-X capability gives `EPERM`, as for SR-IOV, ATS and their like. Its ROM
    /// and its ports stay off, and so does its line unless that is connected. The command register's bit
    /// for bus mastering means what [`allow_dma`](Self::allow_dma) does. `EIO` if the function does not
    /// keep its addresses, as during a reset.
    fn write_config(&self, unit: Unit, offset: u32, size: u32, value: u32) -> Result<()>;
    /// As [`connect`](Self::connect), for one vector of plain MSI. Returns its bit. A function keeps the
    /// bits of each of the three kinds, and the last call decides which kind is on, and sets it up again.
    fn connect_message(&self, unit: Unit) -> Result<u32>;
    /// The `nth` property of a device's node in the device tree: its name, a NUL byte, and its value.
    /// Returns their length. `ENOENT` past the last, and `E2BIG` for one that does not fit.
    fn property(&self, unit: Unit, nth: u32, into: &mut [u8]) -> Result<usize>;
    /// Waits until mem runs short. The caller then releases what it can, and calls this again: mem waits
    /// a bounded time for that.
    fn await_pressure(&self) -> Result<()>;
    /// Gives up one 2 MiB chunk of the DMA memory, counted from its start. The caller and its devices
    /// can then no longer reach it, even after a restart.
    fn release_dma(&self, chunk: u32) -> Result<()>;
    /// Takes a chunk back, zeroed, at the same addresses. It does nothing to one that was not released.
    /// `ENOMEM` while another has it.
    fn regain_dma(&self, chunk: u32) -> Result<()>;
    /// As [`claim`](Self::claim), for a twin. Its units are its container's NVMe controllers, and the
    /// one region is the page of doorbells. The controller can then reach the twin's DMA memory too.
    fn claim_share(&self, unit: Unit, into: &mut Claim) -> Result<()>;
    /// Sets up a twin's vector, as each reset needs. Returns its bit, and its entry in the MSI-X table.
    /// `ENXIO` unless the container has turned MSI-X on.
    fn connect_share(&self, unit: Unit) -> Result<(u32, u32)>;
    /// As [`connect`](Self::connect), for the `nth` line of a node in the device tree: those of its
    /// `interrupts`, and then for a PCI host bridge the first four of its `interrupt-map`. Returns the bit.
    fn connect_line(&self, unit: Unit, nth: u32) -> Result<u32>;
    /// As [`property`](Self::property), for the node's descendants in order. The name `/` enters the node
    /// that its value names, and `..` leaves it.
    fn child_property(&self, unit: Unit, nth: u32, into: &mut [u8]) -> Result<usize>;
}

/// Served by the container that has a Raspberry Pi's mailbox, for the one that has its PCIe bridge.
#[interface("board-firmware")]
pub trait BoardFirmware {
    /// Loads the xHCI controller's firmware, which a reset of the bridge loses. `ENODEV` on other boards.
    fn load_usb_firmware(&self) -> Result<()>;
}

/// Served by devmgr, for net.
#[interface("link-list")]
pub trait LinkList {
    /// The `nth` link that has been exported. If there is none yet it gives `ENODEV`, or with `wait` waits.
    fn link(&self, nth: u32, wait: bool, into: &mut Export) -> Result<()>;
}

/// Served by fs, for devmgr.
#[interface("nodes")]
pub trait Nodes {
    /// Makes a disk's or a character device's node in `/dev`, and sends opens of its number to the
    /// container. devmgr registers each once, however often the container restarts.
    fn register(&self, role: Role, export: &Export) -> Result<()>;
}
