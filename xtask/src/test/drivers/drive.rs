//! The disks of a [rig](super::rig): how each is attached, and its image.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::options::{Controller, Options};
use crate::run::Monitor;
use crate::test::devices::Pattern;
use crate::test::disk;
use crate::test::disk::image::{EXT4, Image, MIB};

#[derive(Clone, Copy)]
pub struct Drive {
    pub id: &'static str,
    pub controller: Controller,
    /// The guest tells disks apart by these two.
    pub size: u64,
    pub seed: u64,
    /// The bytes of pattern at each end, or 0 for a disk that holds ext4.
    pub area: u64,
    pub sector: u32,
    pub read_only: bool,
    /// Whether the sector in the middle fails.
    pub is_faulty: bool,
    /// With that, each `read` or `write` that fails once, so many bytes past the middle.
    pub passing_faults: &'static [(&'static str, u64)],
    /// More of the controller's, each after a comma.
    pub properties: &'static str,
    /// Its controller's place on PCI, for a system file to name.
    pub slot: Option<u8>,
    pub usb_port: Option<UsbPort>,
}

#[derive(Clone, Copy)]
pub struct UsbPort {
    /// The drive whose controller it is on. If that is another, this one starts unplugged.
    pub of: &'static str,
    pub number: u8,
}

impl Drive {
    pub const fn new(id: &'static str, controller: Controller, size: u64) -> Self {
        Self {
            id,
            controller,
            size,
            seed: 0,
            area: 4 * MIB,
            sector: 512,
            read_only: false,
            is_faulty: false,
            passing_faults: &[],
            properties: "",
            slot: None,
            usb_port: None,
        }
    }

    /// The pattern that gives a service its controller.
    pub fn pattern(&self) -> String {
        let place = self.slot.map(|slot| format!("@00:{slot:02x}.0"));
        self.controller.pattern() + &place.unwrap_or_default()
    }

    pub fn attach(self, options: &mut Options) -> Result<Attached> {
        let contents = match self.area {
            0 => Contents::Files(Image::whole(EXT4, self.size)?),
            area => Contents::Words(Pattern::new(self.size, area, self.seed)?),
        };
        let attached = Attached { drive: self, contents, rules: NamedTempFile::new()? };
        let Self { id, sector, size, .. } = self;
        if self.usb_port.is_some_and(|port| port.of != id) {
            return Ok(attached);
        }
        let mut file = attached.path().display().to_string();
        if self.is_faulty {
            let faults = [("read", size / 2), ("write", size / 2)];
            let mut rules = disk::fault_rules(&faults);
            for &(kind, past) in self.passing_faults {
                rules += &(disk::fault_rule(kind, size / 2 + past) + "once = \"on\"\n");
            }
            std::fs::write(&attached.rules, rules)?;
            file = format!("blkdebug:{}:{file}", attached.rules.path().display());
        }
        let access = if self.read_only { "readonly=on" } else { "werror=report" };
        let drive = format!("if=none,id={id},format=raw,cache=unsafe,{access},file={file}");

        let mut devices = self.controller.devices(id);
        devices[0] += self.properties;
        devices[0].extend(self.slot.map(|slot| format!(",addr={slot:x}")));
        let disk = devices.last_mut().context("a controller has a disk")?;
        disk.extend(self.usb_port.map(|port| format!(",port={}", port.number)));
        if sector != 512 && self.controller != Controller::Ufs {
            *disk += &format!(",logical_block_size={sector},physical_block_size={sector}");
        }
        let arguments = &mut options.machine.devices.qemu_arg;
        arguments.extend(["-drive".into(), drive.into()]);
        arguments.extend(devices.into_iter().flat_map(|it| ["-device".into(), it.into()]));
        Ok(attached)
    }
}

/// As `find_disk` in `fixtures.h` takes it.
impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}", self.size, self.area, self.seed)
    }
}

enum Contents {
    Words(Pattern),
    Files(Image),
}

pub struct Attached {
    pub drive: Drive,
    contents: Contents,
    rules: NamedTempFile,
}

impl Attached {
    fn path(&self) -> &Path {
        match &self.contents {
            Contents::Words(pattern) => pattern.path(),
            Contents::Files(image) => image.path(),
        }
    }

    /// Its last area must hold the words of `round`, or its file system be sound.
    pub fn check(&self, round: u64) -> Result<()> {
        match &self.contents {
            Contents::Words(pattern) => pattern.check(round),
            Contents::Files(image) => image.check(),
        }
        .context(self.drive.id)
    }

    /// What plugs a USB disk in. That can be done once.
    pub fn plug(&self) -> Result<impl FnOnce(&mut Monitor) -> Result<Value> + use<>> {
        let Drive { id, usb_port: Some(port), .. } = self.drive else { bail!("it is not on USB") };
        let (node, file) =
            (format!("{id}-plugged"), json!({"driver": "file", "filename": self.path()}));
        Ok(move |monitor: &mut Monitor| {
            monitor.execute(
                "blockdev-add",
                json!({"driver": "raw", "node-name": node, "file": file}),
            )?;
            let (bus, port) = (format!("{}-host.0", port.of), port.number.to_string());
            let disk = json!({"driver": "usb-storage", "drive": node, "bus": bus, "port": port});
            monitor.execute("device_add", disk)
        })
    }
}
