//! The firmware's framebuffer: its mode and its memory.

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::io::{Claimed, Dma};
use crate::mailbox::Mailbox;

/// The firmware's properties. With `TEST` it only says what it would grant.
const ALLOCATE: u32 = 0x4_0001;
const BLANK: u32 = 0x4_0002;
const VISIBLE_SIZE: u32 = 0x4_0003;
const TOTAL_SIZE: u32 = 0x4_0004;
const DEPTH: u32 = 0x4_0005;
const PIXEL_ORDER: u32 = 0x4_0006;
const ALPHA_MODE: u32 = 0x4_0007;
const PITCH: u32 = 0x4_0008;
const OFFSET: u32 = 0x4_0009;
const TEST: u32 = 0x4000;
const SET: u32 = 0x8000;
const ALPHA_IGNORED: u32 = 2;

/// Half of the addresses that a container has for its devices.
const MOST_BYTES: u64 = 32 << 20;
/// For when the firmware has found no display.
const FALLBACK: [u32; 2] = [640, 480];

/// Each pair is across, and then down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub visible: [u32; 2],
    pub total: [u32; 2],
    pub depth: u32,
}

impl Mode {
    /// The display's own.
    pub fn native(mailbox: &Mailbox) -> Result<Self> {
        let mut size = [0; 2];
        mailbox.ask(&mut [(VISIBLE_SIZE, &mut size)])?;
        let of = |size| Self { visible: size, total: size, depth: 32 };
        Ok(if of(size).is_possible() { of(size) } else { of(FALLBACK) })
    }

    fn is_possible(self) -> bool {
        let [across, down] = self.total.map(u64::from);
        matches!(self.depth, 16 | 24 | 32)
            && (0..2).all(|axis| (16..=self.total[axis]).contains(&self.visible[axis]))
            && (across * down).saturating_mul(u64::from(self.depth / 8)) <= MOST_BYTES
    }

    /// The nearest that the firmware would grant.
    pub fn tested(mut self, mailbox: &Mailbox) -> Result<Self> {
        if self.is_possible() {
            mailbox.ask(&mut [
                (TEST | VISIBLE_SIZE, &mut self.visible),
                (TEST | TOTAL_SIZE, &mut self.total),
                (TEST | DEPTH, core::slice::from_mut(&mut self.depth)),
            ])?;
        }
        if self.is_possible() { Ok(self) } else { Err(Errno::EINVAL) }
    }

    pub fn can_show(self, offset: [u32; 2]) -> bool {
        (0..2).all(|axis| offset[axis] <= self.total[axis] - self.visible[axis])
    }
}

pub struct Screen {
    pub mode: Mode,
    /// The bytes from one row to the next.
    pub pitch: u32,
    /// Red is in a pixel's first byte. With 16 bits, it is in the top five.
    pub is_rgb: bool,
    pub offset: [u32; 2],
    pub memory: Dma,
}

impl Screen {
    /// Replaces the firmware's last one.
    pub fn allocate(device: &Claimed, mailbox: &Mailbox, mut mode: Mode) -> Result<Self> {
        // These orders give Linux's usual RGB565 and XRGB8888.
        let (mut order, mut pitch, mut place) = ([u32::from(mode.depth == 16)], [0], [4096, 0]);
        mailbox.ask(&mut [
            (SET | VISIBLE_SIZE, &mut mode.visible),
            (SET | TOTAL_SIZE, &mut mode.total),
            (SET | DEPTH, core::slice::from_mut(&mut mode.depth)),
            (SET | PIXEL_ORDER, &mut order),
            (SET | ALPHA_MODE, &mut [ALPHA_IGNORED]),
            (SET | OFFSET, &mut [0, 0]),
            (ALLOCATE, &mut place),
            (PITCH, &mut pitch),
        ])?;
        let ([address, size], [pitch]) = (place, pitch);
        let len = u64::from(pitch) * u64::from(mode.total[1]);
        let is_sound = mode.is_possible()
            && address != 0
            && pitch >= mode.total[0] * (mode.depth / 8)
            && len <= u64::from(size).min(MOST_BYTES);
        if !is_sound {
            return Err(Errno::ENOMEM);
        }
        let memory = device.firmware_memory(address.into(), len.next_multiple_of(8) as usize)?;
        Ok(Self { mode, pitch, is_rgb: order[0] != 0, offset: [0, 0], memory })
    }

    pub fn len(&self) -> usize {
        self.pitch as usize * self.mode.total[1] as usize
    }

    pub fn pan(&mut self, mailbox: &Mailbox, offset: [u32; 2]) -> Result<()> {
        let mut granted = offset;
        if !self.mode.can_show(offset) {
            return Err(Errno::EINVAL);
        }
        mailbox.ask(&mut [(SET | OFFSET, &mut granted)])?;
        if self.mode.can_show(granted) {
            self.offset = granted;
        }
        if granted == offset { Ok(()) } else { Err(Errno::EINVAL) }
    }

    pub fn blank(&self, mailbox: &Mailbox, on: bool) -> Result<()> {
        mailbox.ask(&mut [(BLANK, &mut [on.into()])])
    }
}
