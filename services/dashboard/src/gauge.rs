//! The picture: a bar as long as the speed, and under it a mark that moves with every frame.

use alloc::vec;
use alloc::vec::Vec;

pub const WIDTH: usize = 256;
const HEIGHT: usize = 48;
const BAR_ROWS: usize = 40;

/// The same whichever way round a screen has red and blue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Colour {
    Black,
    Green,
    White,
}

pub struct Gauge(Vec<[Colour; WIDTH]>);

impl Gauge {
    pub fn new() -> Self {
        Self(vec![[Colour::Black; WIDTH]; HEIGHT])
    }

    pub fn draw(&mut self, speed: u8, frame: u64) {
        let (mark, (bar, rest)) = (frame as usize % WIDTH / 8 * 8, self.0.split_at_mut(BAR_ROWS));
        for (rows, colour, part) in
            [(bar, Colour::Green, 0..speed.into()), (rest, Colour::White, mark..mark + 8)]
        {
            for row in rows {
                row.fill(Colour::Black);
                row[part.clone()].fill(colour);
            }
        }
    }

    pub fn rows(&self) -> &[[Colour; WIDTH]] {
        &self.0
    }
}
