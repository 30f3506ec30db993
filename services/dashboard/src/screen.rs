//! The framebuffer, straight from its driver.

use tessera_interfaces::Result;
use tessera_interfaces::device::framebuffer::*;
use tessera_interfaces::device::{Device, DeviceHandle};
use tessera_interfaces::files::{DeviceNumber, OpenFlags};
use tessera_runtime::{Lease, LeaseMut, Peer};
use zerocopy::IntoBytes;

use crate::gauge::{Gauge, WIDTH};

const FIRST_FRAMEBUFFER: DeviceNumber = DeviceNumber { major: 29, minor: 0 };
/// The words of `bits_per_pixel` and of `line_length`, in Linux's two descriptions.
const DEPTH: usize = 6;
const PITCH: usize = 12;

static DRIVER: Peer<dyn Device> = Peer::new();

pub struct Screen {
    handle: DeviceHandle,
    /// Bytes in a pixel, and in a row.
    depth: usize,
    pitch: u64,
}

impl Screen {
    /// `None` on a board that has none.
    pub fn open() -> Option<Self> {
        let handle = DRIVER.open(FIRST_FRAMEBUFFER, OpenFlags::READ_WRITE).ok()?;
        let word = |command, len: usize, nth: usize| {
            let mut words = [0_u32; VARIABLE_INFO / 4];
            let answer = LeaseMut::new(&mut words.as_mut_bytes()[..len]);
            DRIVER.ioctl(handle, command, 0, Lease::new(&[]), answer).ok().map(|_| words[nth])
        };
        let depth = word(FBIOGET_VSCREENINFO, VARIABLE_INFO, DEPTH)? as usize / 8;
        let pitch = word(FBIOGET_FSCREENINFO, FIXED_INFO, PITCH)?.into();
        (2..=4).contains(&depth).then_some(Self { handle, depth, pitch })
    }

    pub fn show(&self, gauge: &Gauge) -> Result<()> {
        let palette: [u32; 3] =
            if self.depth == 2 { [0, 0x07e0, 0xffff] } else { [0xff00_0000, 0xff00_ff00, !0] };
        let mut bytes = [0; 4 * WIDTH + 4];
        for (nth, row) in (0..).zip(gauge.rows()) {
            for (at, &colour) in (0..).step_by(self.depth).zip(row) {
                bytes[at..at + 4].copy_from_slice(&palette[colour as usize].to_le_bytes());
            }
            DRIVER.write_at(
                self.handle,
                nth * self.pitch,
                Lease::new(&bytes[..self.depth * WIDTH]),
            )?;
        }
        Ok(())
    }
}
