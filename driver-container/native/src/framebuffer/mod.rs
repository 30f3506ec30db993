//! The Pi's framebuffer, as `/dev/fb0`. The firmware allocates it at the first open.
//!
//! Its lock is held across copies that may fault, since no fault leads back to it.

mod info;
mod screen;
mod shadow;

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::blocks::BlockId;
use tessera_interfaces::device::framebuffer::*;
use tessera_interfaces::files::OpenFlags;
use tessera_runtime::abi::call::DEFAULT_PRIORITY;
use tessera_runtime::sync::Mutex;
use tessera_runtime::transfer::partial;
use tessera_runtime::{Errno, Faults, Lease, LeaseMut, thread, time};
use zerocopy::{FromZeros, IntoBytes};

use self::info::{Fixed, Variable};
use self::screen::{Mode, Screen};
use self::shadow::Shadow;
use crate::character::Character;
use crate::delay;
use crate::io::{Claimed, Dma};
use crate::mailbox::Mailbox;

const FRAME_NANOS: u64 = delay::SECOND / 60;

pub struct Framebuffer {
    device: Claimed,
    mailbox: &'static Mailbox,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    screen: Option<Screen>,
    shadow: Option<Shadow>,
    opens: u32,
    has_refresher: bool,
}

impl State {
    fn screen(&mut self) -> Result<&mut Screen> {
        self.screen.as_mut().ok_or(Errno::ENODEV)
    }

    /// Brings a range of the screen up to date, and returns its memory.
    fn show(&mut self, range: Range<usize>) -> Result<Dma> {
        let memory = self.screen()?.memory;
        self.shadow.as_mut().map_or(Ok(()), |shadow| shadow.show(memory, range)).map(|()| memory)
    }

    /// The same for the rows that are seen from `top` on.
    fn show_rows(&mut self, top: u32) -> Result<()> {
        let Screen { pitch, mode, .. } = *self.screen()?;
        self.show((top * pitch) as usize..((top + mode.visible[1]) * pitch) as usize).map(drop)
    }

    /// Drops a shadow that nobody maps, and says whether there is now none.
    fn drop_shadow(&mut self) -> bool {
        if self.shadow.as_ref().is_some_and(|shadow| !shadow.is_mapped()) {
            let _ = self.screen().map(|screen| screen.len()).and_then(|len| self.show(0..len));
            self.shadow = None;
        }
        self.shadow.is_none()
    }

    /// The part of `len` bytes from `offset` that lies in the screen.
    fn clip(&mut self, offset: u64, len: usize) -> Result<Range<usize>> {
        let end = self.screen()?.len();
        let start = offset.min(end as u64) as usize;
        Ok(start..start + len.min(end - start))
    }
}

/// Moves `len` bytes through a buffer, since the core copies only to and from RAM. It stops at a short `step`.
fn in_steps(len: usize, mut step: impl FnMut(usize, &mut [u8]) -> usize) -> usize {
    let (mut buffer, mut done) = ([0; 4096], 0);
    while done < len {
        let wanted = buffer.len().min(len - done);
        let moved = step(done, &mut buffer[..wanted]);
        done += moved;
        if moved < wanted {
            break;
        }
    }
    done
}

impl Framebuffer {
    pub fn new(device: Claimed, mailbox: &'static Mailbox) -> Self {
        Self { device, mailbox, state: Mutex::default() }
    }

    /// Copies the shadow to the screen for as long as there is one, with at most a quarter of a core.
    fn refresh(&self) {
        let mut pause = FRAME_NANOS;
        loop {
            delay::sleep(pause);
            let (mut state, start) = (self.state.lock(), time::now());
            // While the device is open, a mapping may be on its way.
            if state.shadow.is_none() || state.opens == 0 && state.drop_shadow() {
                state.has_refresher = false;
                return;
            }
            let _ = state.screen().map(|it| it.offset[1]).and_then(|top| state.show_rows(top));
            let spent = time::now().0 - start.0;
            pause = FRAME_NANOS.saturating_sub(spent).max(3 * spent);
        }
    }

    fn set_mode(&self, state: &mut State, wanted: &Variable) -> Result<Variable> {
        /// The low bits of `activate`: any other value only asks what would be granted.
        const NOW: u32 = 0;
        let mode = wanted.mode().tested(self.mailbox)?;
        if !mode.can_show(wanted.offset) {
            return Err(Errno::EINVAL);
        }
        if wanted.activate & 0xf != NOW {
            return Ok(Variable::new(mode, mode.depth == 16, wanted.offset));
        }
        let old = state.screen()?.mode;
        if mode != old {
            if !state.drop_shadow() {
                return Err(Errno::EBUSY);
            }
            let allocate = |mode| Screen::allocate(&self.device, self.mailbox, mode);
            let new = allocate(mode).inspect_err(|_| state.screen = allocate(old).ok())?;
            state.screen = Some(new);
        }
        self.pan(state, wanted.offset)?;
        Ok(Variable::of(state.screen()?))
    }

    fn pan(&self, state: &mut State, offset: [u32; 2]) -> Result<()> {
        // What comes into view must be there before it does.
        if state.screen()?.mode.can_show(offset) {
            state.show_rows(offset[1])?;
        }
        state.screen()?.pan(self.mailbox, offset)
    }
}

impl Character for Framebuffer {
    fn open(&'static self, _: OpenFlags) -> Result<()> {
        let mut state = self.state.lock();
        if state.screen.is_none() {
            let mode = Mode::native(self.mailbox)?;
            state.screen = Some(Screen::allocate(&self.device, self.mailbox, mode)?);
        }
        state.opens += 1;
        Ok(())
    }

    fn close(&self) {
        let mut state = self.state.lock();
        state.opens = state.opens.saturating_sub(1);
        if state.opens == 0 {
            state.drop_shadow();
        }
    }

    fn has_offsets(&self) -> bool {
        true
    }

    fn read_at(&self, offset: u64, mut into: LeaseMut<'_>) -> Result<usize> {
        let mut state = self.state.lock();
        let range = state.clip(offset, into.len())?;
        if range.is_empty() {
            return Ok(0);
        }
        let memory = state.show(range.clone())?;
        let copied = in_steps(range.len(), |done, step| {
            memory.copy_out(range.start + done, LeaseMut::new(step), Faults::Refuse);
            into.slice(done, step.len()).write(step, Faults::Take)
        });
        partial(copied, Errno::EFAULT)
    }

    fn write_at(&self, offset: u64, from: Lease<'_>) -> Result<usize> {
        let mut state = self.state.lock();
        let (range, screen) = (state.clip(offset, from.len())?, state.screen()?);
        match range.is_empty() {
            _ if offset > screen.len() as u64 => return Err(Errno::EFBIG),
            true if from.is_empty() => return Ok(0),
            true => return Err(Errno::ENOSPC),
            false => {}
        }
        let memory = screen.memory;
        let copied = in_steps(range.len(), |done, step| {
            let len = from.slice(done, step.len()).read(step, Faults::Take);
            memory.copy_in(range.start + done, Lease::new(&step[..len]), Faults::Refuse)
        });
        if let Some(shadow) = &mut state.shadow {
            shadow.capture(memory, range.start..range.start + copied)?;
        }
        partial(copied, Errno::EFAULT)
    }

    fn shadow(&'static self) -> Result<BlockId> {
        let mut state = self.state.lock();
        if !state.has_refresher {
            thread::spawn(DEFAULT_PRIORITY, || self.refresh())?;
            state.has_refresher = true;
        }
        let shadow = match state.shadow.take() {
            Some(shadow) => shadow,
            None => state.screen().and_then(|screen| Shadow::new(screen.memory, screen.len()))?,
        };
        Ok(state.shadow.insert(shadow).block)
    }

    fn ioctl(
        &self,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        mut output: LeaseMut<'_>,
    ) -> Result<()> {
        /// The deepest way of blanking. The firmware has only one.
        const POWER_DOWN: u64 = 4;
        let (state, mut given) = (&mut *self.state.lock(), Variable::new_zeroed());
        if matches!(command, FBIOPUT_VSCREENINFO | FBIOPAN_DISPLAY) {
            input.read_exact(given.as_mut_bytes())?;
        }
        match command {
            FBIOGET_VSCREENINFO => output.write_all(Variable::of(state.screen()?).as_bytes()),
            FBIOGET_FSCREENINFO => output.write_all(Fixed::of(state.screen()?).as_bytes()),
            FBIOPUT_VSCREENINFO => output.write_all(self.set_mode(state, &given)?.as_bytes()),
            FBIOPAN_DISPLAY => self.pan(state, given.offset),
            FBIOBLANK if argument > POWER_DOWN => Err(Errno::EINVAL),
            FBIOBLANK => state.screen()?.blank(self.mailbox, argument != 0),
            _ => Err(Errno::ENOTTY),
        }
    }
}
