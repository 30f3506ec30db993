//! The host's side of `tests/devices/screen.c`: it looks at QEMU's display when the guest asks.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use serde_json::json;

use crate::run::Monitor;
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;

pub const CASES: &[Case] = cases![the_display_shows_what_is_written_mapped_and_panned];

/// How often the guest asks.
const LOOKS: usize = 10;
/// For a mapping's picture to arrive. Only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// The guest's picture as a PPM file, with the five bits of each colour that every depth has.
fn picture([across, down, top, shade]: [usize; 4]) -> (String, Vec<u8>) {
    let row = |y: usize| (0..across).flat_map(move |x| [x * 8, y * 8, shade + y / 32 * 8]);
    let pixels = (top..top + down).flat_map(row).map(|colour| colour as u8);
    (format!("P6\n{across} {down}\n255\n"), pixels.collect())
}

fn look(monitor: &mut Monitor, request: &str) -> Result<()> {
    let numbers: Vec<_> = request.split(' ').map_while(|word| word.parse().ok()).collect();
    let numbers = numbers.try_into().ok().with_context(|| format!("the guest says `{request}`"))?;
    let ((header, pixels), started) = (picture(numbers), Instant::now());
    let file = tempfile::NamedTempFile::new()?;
    while started.elapsed() < PATIENCE {
        monitor.execute("screendump", json!({"filename": file.path()}))?;
        let dump = fs::read(&file)?;
        if let Some(shown) = dump.strip_prefix(header.as_bytes())
            && shown.iter().map(|colour| colour & 0xf8).eq(pixels.iter().copied())
        {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(20));
    }
    bail!("the display does not show `{request}`")
}

fn the_display_shows_what_is_written_mapped_and_panned(target: &Target) -> Result<()> {
    let mut options = target.options()?;
    super::run_program(target, &mut options, "draw_for_the_host")?;
    super::conversation::hold(options, LOOKS, look)
}
