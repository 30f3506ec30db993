//! Native calls on devices: those of the holder of the devices grant, and those of drivers.

use tessera_abi::call::Reply;
use tessera_abi::{Error, Instant};
use tessera_hal::device::{self, Caching};

use super::{DONE, Request, narrow, value};
use crate::domain::{self, Domain};
use crate::{Result, copy, devices, dma, interrupts};

/// The domain that the first word names.
fn driver(request: Request) -> Result<&'static Domain> {
    Some(domain::get(request.words()[0])?).filter(|domain| !domain.is_core()).ok_or(Error::Denied)
}

pub fn describe(request: Request) -> Result<Reply> {
    let (&[address, len, ..], all) = (request.words(), device::description());
    copy::to_domain(request.caller, address, &all[..all.len().min(len as usize)])?;
    Ok(value(all.len() as u64))
}

pub fn map_registers(request: Request) -> Result<Reply> {
    let &[_, start, end, hole_start, hole_end, memory, ..] = request.words();
    let caching = if memory != 0 { Caching::Uncached } else { Caching::Registers };
    devices::map_registers(driver(request)?, start..end, hole_start..hole_end, caching).map(value)
}

pub fn create_dma(request: Request) -> Result<Reply> {
    let &[_, len, limit, coherent, ..] = request.words();
    let caching = if coherent != 0 { Caching::Cached } else { Caching::Uncached };
    let (address, first) = dma::create(driver(request)?, len, limit, caching)?;
    Ok(Reply::ok(address, first.0))
}

pub fn release_dma(request: Request) -> Result<Reply> {
    dma::release(driver(request)?, narrow(request.words()[1])?).map(|()| DONE)
}

pub fn regain_dma(request: Request) -> Result<Reply> {
    dma::regain(driver(request)?, narrow(request.words()[1])?).map(|()| DONE)
}

pub fn bind_line(request: Request) -> Result<Reply> {
    let &[_, bit, line, edge, ..] = request.words();
    interrupts::bind_line(driver(request)?, bit, narrow(line)?, edge != 0).map(|()| DONE)
}

pub fn unbind_lines(request: Request) -> Result<Reply> {
    interrupts::unbind_lines(driver(request)?, request.words()[1]);
    Ok(DONE)
}

pub fn bind_messages(request: Request) -> Result<Reply> {
    let &[_, first, count, requester, ..] = request.words();
    let messages = interrupts::bind_messages(driver(request)?, first, count, narrow(requester)?)?;
    Ok(Reply::ok(messages.address, messages.data))
}

pub fn doorbell(_: Request) -> Result<Reply> {
    Ok(value(device::doorbell().unwrap_or(0)))
}

pub fn domain_name(request: Request) -> Result<Reply> {
    copy::to_domain(request.caller, request.words()[1], &driver(request)?.spec.name.0)?;
    Ok(DONE)
}

pub fn give_ports(request: Request) -> Result<Reply> {
    let &[_, start, end, ..] = request.words();
    driver(request)?.devices.add_ports(narrow(start)?..narrow(end)?).map(|()| DONE)
}

pub fn await_interrupts(request: Request) -> Result<Reply> {
    let &[mask, deadline, ..] = request.words();
    interrupts::wait(request.caller, mask, Instant(deadline)).map(value)
}

pub fn raise_interrupts(request: Request) -> Result<Reply> {
    interrupts::raise(request.caller, request.words()[0]);
    Ok(DONE)
}

pub fn read_port(request: Request) -> Result<Reply> {
    let port = request.caller.devices.port(request.words()[0])?;
    device::read_port(port).map(value).ok_or(Error::Invalid)
}

pub fn write_port(request: Request) -> Result<Reply> {
    let port = request.caller.devices.port(request.words()[0])?;
    device::write_port(port, narrow(request.words()[1])?).map(|()| DONE).ok_or(Error::Invalid)
}
