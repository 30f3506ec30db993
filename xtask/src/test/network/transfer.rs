//! Long transfers in each direction over a link that drops frames. `transfer.c` is the other end.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::relay::Relay;
use super::{add_adapter, add_program, guest, script};
use crate::options::{Kernel, Options};

const PORT: u16 = 5001;
const LOSS: f64 = 0.02;
const SEED: u64 = 2026;
const CHUNK: usize = 40_000;
/// The most data in a frame.
const SEGMENT: usize = 1460;

/// The chunk with this number in the stream. No two words of the stream are the same.
pub fn chunk(number: usize) -> Vec<u8> {
    let words = number * CHUNK / 8..(number + 1) * CHUNK / 8;
    let word = |index| (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    words.map(word).collect::<Vec<_>>().into_flattened()
}

pub fn lossy(options: Options) -> Result<()> {
    both_ways(options, 200_000_000)
}

pub fn brief(options: Options) -> Result<()> {
    both_ways(options, 2_000_000)
}

fn both_ways(mut options: Options, len: usize) -> Result<()> {
    add_program(&mut options, &["network/transfer.c"])?;
    let relay = Relay::attach(&mut options, "net0", LOSS, SEED)?;
    guest::serve(options, PORT, |port| {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_read_timeout(Some(Duration::from_secs(120)))?;
        let (started, mut got) = (Instant::now(), vec![0; CHUNK]);
        (0..len / CHUNK).try_for_each(|number| stream.write_all(&chunk(number)))?;
        stream.shutdown(Shutdown::Write)?;
        // The guest checks it all, and then sends as much.
        stream.peek(&mut got)?;
        let inward = started.elapsed();
        for number in 0..len / CHUNK {
            stream.read_exact(&mut got)?;
            ensure!(
                got == chunk(number),
                "the guest's stream is wrong near byte {}",
                number * CHUNK
            );
        }
        ensure!(stream.read(&mut got)? == 0, "the guest's stream is too long");
        println!("     {len} bytes: in {inward:.1?}, out {:.1?}", started.elapsed() - inward);
        check_drops(&relay, len)
    })
}

/// Checks that `len` bytes went through the relay each way, and that it dropped its share.
fn check_drops(relay: &Relay, len: usize) -> Result<()> {
    for (dropped, frames) in relay.counts() {
        ensure!(frames > len / SEGMENT, "only {frames} frames went through the relay");
        let share = dropped as f64 / frames as f64;
        ensure!((share / LOSS - 1.0).abs() < 0.5, "it dropped {dropped} of {frames} frames");
    }
    Ok(())
}

/// The caller is a second guest, which runs Linux and the same script.
pub fn with_linux(mut options: Options) -> Result<()> {
    add_program(&mut options, &["network/transfer.c"])?;
    let (folder, mut caller) = (tempfile::tempdir()?, options.clone());
    (caller.machine.kernel, caller.machine.smp) = (Kernel::Linux, 1);
    caller.machine.devices.adapter = None;
    let socket = folder.path().join("link");
    add_adapter(&mut options, "pair", &socket, true, "02:00:00:00:00:01");
    add_adapter(&mut caller, "pair", &socket, false, "02:00:00:00:00:02");
    let relay = Relay::attach(&mut options, "pair", LOSS, SEED)?;
    guest::serve(options, PORT, |_| script(caller))?;
    check_drops(&relay, 16_000_000)
}
