//! Native calls on domains, the console, power and the wall clock.

use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::Ordering::SeqCst;

use tessera_abi::Error;
use tessera_abi::call::Reply;
use tessera_abi::layout::HEAP_OFFSET;
use tessera_guards::Guard;
use tessera_hal as hal;

use super::{DONE, Request, narrow, value};
use crate::{Result, console, copy, domain, lifecycle, rpc, watchdog};

pub fn grow(request: Request) -> Result<Reply> {
    let (domain, fixed) = (request.caller, request.caller.spec.static_heap);
    if fixed != 0 && !domain.has_taken_heap.swap(true, Relaxed) {
        return Ok(Reply::ok(domain.base + HEAP_OFFSET, fixed as u32));
    }
    domain.grow(request.words()[0]).map(value)
}

pub fn grow_stack(request: Request) -> Result<Reply> {
    request.caller.grow_stack().map(value)
}

/// The start of the bytes that a call's first two words name.
fn bytes<'a>(
    request: Request,
    room: &'a mut [MaybeUninit<u8>; console::BURST],
) -> Result<&'a [u8]> {
    copy::from_domain(
        request.caller,
        request.words()[0],
        request.words()[1].min(console::BURST as u64),
        room,
    )
}

pub fn log(request: Request) -> Result<Reply> {
    let mut room = [MaybeUninit::uninit(); _];
    let line = bytes(request, &mut room)?;
    // A service cannot start a line of its own, which might pass for the core's.
    let printable = |&byte: &u8| {
        if Guard::LogLines.allows(byte.is_ascii_graphic()) { byte.into() } else { ' ' }
    };
    console::log(
        request.caller.name(),
        fmt::from_fn(|f| {
            line.iter().map(printable).try_for_each(|character| f.write_char(character))
        }),
    );
    Ok(DONE)
}

pub fn caller(_: Request) -> Result<Reply> {
    rpc::with_invocation(|serving| {
        serving
            .map(|call| Reply::ok(call.caller.id as u64, lifecycle::is_running(call.caller).into()))
    })
    .ok_or(Error::Invalid)
}

pub fn abort(request: Request) -> Result<Reply> {
    assert!(!request.caller.is_core(), "IC0 code aborted");
    lifecycle::fail_in_call(request.caller, "abort", None);
    Err(Error::ServerDied)
}

pub fn start(request: Request) -> Result<Reply> {
    Ok(lifecycle::start(domain::get(request.words()[0])?, request.call.stack))
}

pub fn await_fault(_: Request) -> Result<Reply> {
    lifecycle::await_fault().map(|domain| Reply::ok(domain.id as u64, domain.spec.on_fault.into()))
}

pub fn kill(request: Request) -> Result<Reply> {
    lifecycle::kill(domain::get(request.words()[0])?, request.caller).map(|()| DONE)
}

pub fn watch(request: Request) -> Result<Reply> {
    let domain = domain::get(request.words()[0]).ok().filter(|domain| !domain.is_core());
    watchdog::set_limit(domain.ok_or(Error::Invalid)?, request.words()[1]).map(|()| DONE)
}

pub fn progress(_: Request) -> Result<Reply> {
    watchdog::note_progress();
    Ok(DONE)
}

pub fn last_end(request: Request) -> Result<Reply> {
    let (when, is_culprit) = lifecycle::last_end(domain::get(request.words()[0])?);
    Ok(Reply::ok(when, is_culprit.into()))
}

pub fn status(request: Request) -> Result<Reply> {
    let domain = domain::get(request.words()[0])?;
    copy::to_domain(request.caller, request.words()[1], &domain.spec.name.0)?;
    Ok(Reply::ok(lifecycle::is_running(domain).into(), domain.spec.on_fault.into()))
}

pub fn console_read(request: Request) -> Result<Reply> {
    let (&[address, len, ..], mut input) = (request.words(), [0; console::BURST]);
    let input = &mut input[..len.min(console::BURST as u64) as usize];
    // Refuse a bad buffer before any input is taken.
    copy::to_domain(request.caller, address, input)?;
    let len = watchdog::patiently(true, || console::read(input))?;
    copy::to_domain(request.caller, address, &input[..len]).map(|()| value(len as u64))
}

pub fn console_write(request: Request) -> Result<Reply> {
    let mut room = [MaybeUninit::uninit(); _];
    let bytes = bytes(request, &mut room)?;
    watchdog::note_progress();
    Ok(value(watchdog::patiently(true, || console::write(bytes)) as u64))
}

pub fn power_off(request: Request) -> Result<Reply> {
    hal::power_off(request.words()[0] != 0)
}

pub fn set_epoch(request: Request) -> Result<Reply> {
    // Half of the range is left for the time since boot.
    let epoch = narrow::<i64>(request.words()[0])? as u64;
    domain::all().for_each(|domain| domain.info.epoch.store(epoch, SeqCst));
    Ok(DONE)
}
