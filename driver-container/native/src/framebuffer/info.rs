//! How Linux describes a screen to programs.

use tessera_interfaces::device::framebuffer::{FIXED_INFO, VARIABLE_INFO};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::screen::{Mode, Screen};

/// `struct fb_var_screeninfo`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct Variable {
    visible: [u32; 2],
    total: [u32; 2],
    pub offset: [u32; 2],
    depth: u32,
    grayscale: u32,
    /// For red, green, blue and alpha: the first bit, how many, and 0.
    channels: [[u32; 3]; 4],
    nonstandard: u32,
    pub activate: u32,
    millimetres: [u32; 2],
    timings: [u32; 16],
}

/// `struct fb_fix_screeninfo`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct Fixed {
    id: [u8; 16],
    /// Programs use it only to find the pixels in a mapping's first page, which they start.
    physical: u64,
    len: u32,
    layout: [u32; 2],
    visual: u32,
    pan_steps: [u16; 4],
    pitch: u32,
    registers: [u32; 7],
}

const _: () = assert!(size_of::<Variable>() == VARIABLE_INFO && size_of::<Fixed>() == FIXED_INFO);

impl Variable {
    pub fn new(Mode { visible, total, depth }: Mode, is_rgb: bool, offset: [u32; 2]) -> Self {
        let channels = match (depth, is_rgb) {
            (16, true) => [(11, 5), (5, 6), (0, 5), (0, 0)],
            (16, false) => [(0, 5), (5, 6), (11, 5), (0, 0)],
            (_, true) => [(0, 8), (8, 8), (16, 8), (0, 0)],
            (_, false) => [(16, 8), (8, 8), (0, 8), (0, 0)],
        };
        let (channels, millimetres) = (channels.map(|(at, bits)| [at, bits, 0]), [u32::MAX; 2]);
        Self { visible, total, offset, depth, channels, millimetres, ..Self::default() }
    }

    pub fn of(screen: &Screen) -> Self {
        Self::new(screen.mode, screen.is_rgb, screen.offset)
    }

    /// What it asks for, rounded up to what can be had.
    pub fn mode(&self) -> Mode {
        let total = [0, 1].map(|axis| self.total[axis].max(self.visible[axis]));
        let depth = self.depth.clamp(16, 64).next_multiple_of(8);
        Mode { visible: self.visible, total, depth }
    }
}

impl Fixed {
    pub fn of(screen: &Screen) -> Self {
        const TRUE_COLOUR: u32 = 2;
        Self {
            id: *b"BCM2711 FB\0\0\0\0\0\0",
            len: screen.len() as u32,
            visual: TRUE_COLOUR,
            pan_steps: [1, 1, 0, 0],
            pitch: screen.pitch,
            ..Self::default()
        }
    }
}
