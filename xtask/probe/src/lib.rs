//! A QEMU plugin that watches a guest from outside, so that nothing in the guest is built or runs differently.
//!
//! | Argument | Effect |
//! |---|---|
//! | `socket=PATH` | It answers each byte from there with the instructions executed outside programs so far |
//! | `samples=PATH`, `period=N` | It writes a line `stack DOMAIN PAGE ADDRESS...` every N instructions |
//! | `entry=DOMAIN:ADDRESS` | It also writes `calls DOMAIN INTERFACE COUNT` for the dispatch function there |
//!
//! Numbers in lines and entries are hexadecimal. A stack starts with the running code. `DOMAIN` there is that of any
//! address at IC2, and `PAGE` is the CRC-32 of a program's page of code, by which its file can be found.

mod qemu;

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io::{Read, Write};
use std::mem::{offset_of, take};
use std::ops::Range;
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use tessera_abi::call::{Header, Message};
use tessera_abi::info::Info;
use tessera_abi::layout::{IC2_BASE, INFO_OFFSET, PAGE_SIZE};

use crate::qemu::*;

const IC2_CODE: Range<u64> = IC2_BASE..IC2_BASE + INFO_OFFSET;
/// Where the first process lies. Sampling starts with it.
const LAUNCHER: Range<u64> = 0x40_0000..0x80_0000;
const MAX_FRAMES: usize = 64;

struct Probe {
    outside: Counter,
    since_sample: Counter,
    period: u64,
    samples: Option<File>,
    /// Addresses and their domains.
    entries: Vec<(u64, u64)>,
}

static PROBE: OnceLock<Probe> = OnceLock::new();
/// The frame pointer and the first argument.
static REGISTERS: OnceLock<Option<(Register, Register)>> = OnceLock::new();
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// By domain and interface, since the last sample.
static CALLS: Mutex<BTreeMap<(u64, u32), u64>> = Mutex::new(BTreeMap::new());

#[unsafe(no_mangle)]
static qemu_plugin_version: c_int = VERSION;

/// # Safety
/// `arguments` must be `count` strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _: *const c_void,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: the caller's promise.
    let argument = |index| unsafe { CStr::from_ptr(*arguments.add(index)) }.to_string_lossy();
    match configure((0..count as usize).map(|index| argument(index).into_owned())) {
        Ok(probe) => drop(PROBE.set(probe)),
        Err(error) => {
            eprintln!("the probe cannot start: {error}");
            return -1;
        }
    }
    qemu_plugin_register_vcpu_init_cb(id, find_registers);
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument);
    qemu_plugin_register_atexit_cb(id, finish, 0);
    0
}

fn configure(arguments: impl Iterator<Item = String>) -> Result<Probe, Box<dyn Error>> {
    let (outside, since_sample) = (Counter::new(), Counter::new());
    let mut probe = Probe { outside, since_sample, period: 0, samples: None, entries: Vec::new() };
    for argument in arguments {
        match argument.split_once('=') {
            Some(("socket", path)) => serve(UnixListener::bind(path)?, outside),
            Some(("samples", path)) => probe.samples = Some(File::create(path)?),
            Some(("period", number)) => probe.period = number.parse()?,
            Some(("entry", entry)) if let Some((domain, address)) = entry.split_once(':') => probe
                .entries
                .push((u64::from_str_radix(address, 16)?, u64::from_str_radix(domain, 16)?)),
            _ => return Err(format!("`{argument}` is unknown").into()),
        }
    }
    Ok(probe)
}

fn serve(listener: UnixListener, outside: Counter) {
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            while stream.read_exact(&mut [0]).is_ok()
                && stream.write_all(&qemu_plugin_u64_sum(outside).to_le_bytes()).is_ok()
            {
            }
        }
    });
}

extern "C" fn find_registers(_: u64, _: c_uint) {
    REGISTERS.get_or_init(|| Register::find([c"x29", c"rbp"]).zip(Register::find([c"x0", c"rdi"])));
}

fn is_program(address: u64) -> bool {
    address.cast_signed() >= 0 && !IC2_CODE.contains(&address)
}

/// # Safety
/// QEMU must be translating `block`.
unsafe extern "C" fn instrument(_: u64, block: Handle) {
    let probe = PROBE.wait();
    // SAFETY: the caller's promise.
    unsafe {
        let (address, len) = (qemu_plugin_tb_vaddr(block), qemu_plugin_tb_n_insns(block) as u64);
        HAS_STARTED.fetch_or(LAUNCHER.contains(&address), Relaxed);
        if !is_program(address) {
            qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, ADD, probe.outside, len);
        }
        if probe.samples.is_some() {
            let Probe { since_sample, period, .. } = *probe;
            qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, ADD, since_sample, len);
            qemu_plugin_register_vcpu_tb_exec_cond_cb(
                block,
                sample,
                READS_REGISTERS,
                AT_LEAST,
                since_sample,
                period,
                address,
            );
        }
        if probe.entries.iter().any(|entry| entry.0 == address) {
            qemu_plugin_register_vcpu_tb_exec_cb(block, count_call, READS_REGISTERS, address);
        }
    }
}

/// The one whose space is loaded.
fn domain_at_ic2() -> Option<u64> {
    let [word] = words(IC2_BASE + INFO_OFFSET + offset_of!(Info, id) as u64)?;
    Some(u64::from(word as u32))
}

extern "C" fn count_call(_: c_uint, address: u64) {
    let call = || {
        let running = IC2_CODE.contains(&address).then(domain_at_ic2);
        let is_it = |it: &&(u64, u64)| it.0 == address && running.is_none_or(|id| id == Some(it.1));
        let domain = PROBE.wait().entries.iter().find(is_it)?.1;
        let message = REGISTERS.wait().as_ref()?.1.read()?;
        let [header] = words(message.checked_add(offset_of!(Message, header) as u64)?)?;
        Some((domain, Header(header).interface()))
    };
    if let Some(key) = HAS_STARTED.load(Relaxed).then(call).flatten() {
        *CALLS.lock().expect("nothing panics").entry(key).or_default() += 1;
    }
}

/// Programs need not keep frame pointers, and an earlier domain at IC2 is no longer mapped, so it stops at both.
fn stack(address: u64) -> Vec<u64> {
    let mut stack = vec![address];
    let mut frame = REGISTERS.wait().and_then(|it| it.0.read()).filter(|_| !is_program(address));
    let mut has_left = !IC2_CODE.contains(&address);
    while let Some([next, caller]) = frame.filter(|_| stack.len() < MAX_FRAMES).and_then(words) {
        if is_program(caller) || has_left && IC2_CODE.contains(&caller) {
            break;
        }
        has_left |= !IC2_CODE.contains(&caller);
        stack.push(caller - 1);
        frame = Some(next);
    }
    stack
}

extern "C" fn sample(core: c_uint, address: u64) {
    let probe = PROBE.wait();
    qemu_plugin_u64_add(probe.since_sample, core, probe.period.wrapping_neg());
    if HAS_STARTED.load(Relaxed) {
        let domain = IC2_CODE.contains(&address).then(domain_at_ic2).flatten().unwrap_or(0);
        let page =
            is_program(address).then(|| memory(address & !(PAGE_SIZE as u64 - 1), PAGE_SIZE));
        let mut line =
            format!("stack {domain:x} {:x}", page.flatten().map_or(0, |it| crc32fast::hash(&it)));
        stack(address).iter().for_each(|address| line += &format!(" {address:x}"));
        emit(line + "\n");
    }
}

extern "C" fn finish(_: u64, _: u64) {
    emit(String::new());
}

/// Nothing is held back for long, because QEMU may be killed.
fn emit(mut lines: String) {
    let mut calls = CALLS.lock().expect("nothing panics");
    for ((domain, interface), count) in take(&mut *calls) {
        lines += &format!("calls {domain:x} {interface:x} {count:x}\n");
    }
    if let Some(mut file) = PROBE.wait().samples.as_ref()
        && let Err(error) = file.write_all(lines.as_bytes())
    {
        eprintln!("the probe cannot write: {error}");
        std::process::abort();
    }
}
