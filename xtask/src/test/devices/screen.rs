//! The host's side of `tests/devices/screen.c`: it looks at QEMU's display when the guest asks.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::image::{Image, Streams};
use crate::run::{Io, Monitor, Session};
use crate::test::job::{Case, cases};
use crate::test::matrix::Target;
use crate::test::report::tail;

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

fn look(monitor: &mut Monitor, file: &Path, request: &str) -> Result<()> {
    let numbers: Vec<_> = request.split(' ').map_while(|word| word.parse().ok()).collect();
    let numbers = numbers.try_into().ok().with_context(|| format!("the guest says `{request}`"))?;
    let ((header, pixels), started) = (picture(numbers), Instant::now());
    while started.elapsed() < PATIENCE {
        monitor.execute("screendump", json!({"filename": file}))?;
        let dump = fs::read(file)?;
        if let Some(shown) = dump.strip_prefix(header.as_bytes())
            && shown.iter().map(|colour| colour & 0xf8).eq(pixels.iter().copied())
        {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(20));
    }
    bail!("the display does not show `{request}`")
}

/// Answers the guest until it ends, and returns how often it asked.
fn watch(folder: &Path, requests: PipeReader, mut answers: PipeWriter) -> Result<usize> {
    let mut looks = 0;
    for request in BufReader::new(requests).lines() {
        look(&mut Monitor::connect(&folder.join("monitor"))?, &folder.join("dump"), &request?)?;
        answers.write_all(b"seen\n")?;
        looks += 1;
    }
    Ok(looks)
}

fn the_display_shows_what_is_written_mapped_and_panned(target: &Target) -> Result<()> {
    let (mut options, folder) = (target.options()?, tempfile::tempdir()?);
    options.machine.monitor = Some(folder.path().join("monitor"));
    super::run_program(target, &mut options, "draw_for_the_host")?;
    let image = Image::build(&options, Streams::Pipes)?;
    let ((stdin, answers), (requests, mut stdout)) = (io::pipe()?, io::pipe()?);
    let watcher = thread::spawn(move || watch(folder.path(), requests, answers));
    let mut stderr = Vec::new();
    let streams = Io { stdin: Box::new(stdin), stdout: &mut stdout, stderr: &mut stderr };
    let status = Session::start(&image)?.finish(streams)?;
    drop(stdout);
    let looks = watcher.join().expect("the watcher does not panic")?;
    ensure!(
        (status, looks) == (0, LOOKS),
        "status {status} after {looks} looks\n{}",
        tail(&stderr)
    );
    Ok(())
}
