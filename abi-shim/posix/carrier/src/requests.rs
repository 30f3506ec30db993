//! A program's calls: RPCs on the routes that the system file gives programs, and requests to the carrier.

use alloc::boxed::Box;
use core::ops::ControlFlow::{Break, Continue};

use tessera_core::app::{self, Key};
use tessera_interfaces::Result;
use tessera_interfaces::memory::Memory;
use tessera_interfaces::programs::{CARRIER_SLOT, Cause, Lives, Request, Welcome};
use tessera_runtime::abi::call::{FAULTS, Message, Op, Reply, Slot, WORDS};
use tessera_runtime::rpc::{self, Interface};
use tessera_runtime::{Errno, Instant, Peer, SpaceId, Wait, Word, info, log, thread, time};
use zerocopy::IntoBytes;

use crate::thread::{Flow, Thread};
use crate::{LIVES, arch};

static MEMORY: Peer<dyn Memory> = Peer::new();

impl Thread {
    pub fn serve(&mut self) -> Flow {
        let message @ Message { words, header } = arch::message(&self.regs);
        let is_request = header.slot() == CARRIER_SLOT;
        let request = Request::from_word(header.method().into()).filter(|_| is_request);
        let reply = match request {
            Some(Request::Hello) => rpc::reply(|| self.welcome(words[0])),
            _ if !self.has_said_hello => return self.die(Cause::Stranger, 0, 0),
            Some(Request::Resume) => return self.resume(words[0]),
            Some(Request::Leave) => return self.leave(words),
            Some(request) => rpc::reply(|| self.grant(request, words)),
            None if header.slot() == Slot::SELF => match Op::from_method(header.method()) {
                Some(Op::Abort) => return self.die(Cause::IllegalInstruction, 0, 0),
                op => rpc::reply(|| self.operate(op, words)),
            },
            None => relay(message),
        };
        arch::answer(&mut self.regs, reply);
        Continue(())
    }

    #[inline(never)]
    fn welcome(&mut self, into: u64) -> Result<()> {
        let info = info();
        let (tick_scale, ram, cpus) = (info.tick_scale, info.ram, info.cpus);
        let (route_count, routes) = (info.route_count, info.routes);
        self.has_said_hello = true;
        write(into, Welcome { tick_scale, ram, cpus, route_count, routes }.as_bytes())
    }

    fn grant(&mut self, request: Request, [a, b, c, d, e, f, ..]: [u64; WORDS]) -> Result<u64> {
        match request {
            Request::Register => {
                self.listener = Some((a, b));
                return Ok(thread::current().0.into());
            }
            Request::Acknowledge => app::clear_unless_killed(),
            Request::SetThreadPointer => app::set_tls(a),
            Request::Epoch => return Ok(time::epoch()),
            Request::Wait => wait(self.key(a, b), c, d, e, Wait::Interruptible)?,
            Request::Wake => return Ok(app::wake(self.key(a, b), c as usize, u32::MAX) as u64),
            Request::Spawn => {
                let regs = arch::in_function(a, b & !15, [c, d]);
                return Self { regs, listener: None, ..*self }.start(Some((e, f)));
            }
            Request::Fork => {
                let mut child = self.clone();
                arch::answer(&mut child.regs, Reply::ok(0, 0));
                return child.start(None);
            }
            _ => return Err(Errno::ENOSYS),
        }
        Ok(0)
    }

    /// The core's own calls that the runtime makes, but on the program's memory. No priority is lent.
    fn operate(&self, op: Option<Op>, [a, b, c, d, ..]: [u64; WORDS]) -> Result<u64> {
        let mode =
            if d == Wait::Interruptible as u64 { Wait::Interruptible } else { Wait::Killable };
        match op {
            Some(Op::Wait) => wait(self.key(0, a), a, b, c, mode)?,
            Some(Op::LockWait) => wait(self.key(0, a), a, b, d, Wait::Killable)?,
            Some(Op::Wake) => return Ok(app::wake(self.key(0, a), b as usize, u32::MAX) as u64),
            Some(Op::LockWake) => _ = app::wake(self.key(0, a), 1, u32::MAX),
            Some(Op::Yield) => thread::yield_now(),
            Some(Op::Cpu) => return Ok(thread::cpu() as u64),
            Some(Op::Log) => {
                let mut line = [0; 256];
                let len = app::read(a, &mut line[..(b as usize).min(256)]);
                log!("a program says: {}", line[..len].escape_ascii());
            }
            _ => return Err(Errno::EPERM),
        }
        Ok(0)
    }

    /// Shared objects' numbers fit in 32 bits, and spaces go above them.
    fn key(&self, object: u64, offset: u64) -> Key {
        let object = if object == 0 { u64::from(self.space.0) << 32 } else { object as u32 as u64 };
        Key { object, offset }
    }

    /// A thread of the caller's own process comes with its thread pointer, and a place for its id.
    fn start(mut self, own: Option<(u64, u64)>) -> Result<u64> {
        let thread = app::create_thread().or(Err(Errno::EAGAIN))?;
        let (id, space) = LIVES.admit(thread.id(), own.is_none())?;
        self.space = SpaceId(space);
        own.inspect(|&(_, place)| _ = write(place, id.as_bytes()));
        thread.start(Box::new(move || {
            own.inspect(|&(pointer, _)| app::set_tls(pointer));
            self.run();
        }));
        Ok(id.0.into())
    }

    fn leave(&self, [code, word, address, len, ..]: [u64; WORDS]) -> Flow {
        if len != 0 {
            let _ = MEMORY.unmap(self.space, address, len);
        }
        if word != 0 && write(word, 0u32.as_bytes()).is_ok() {
            app::wake(self.key(0, word), 1, u32::MAX);
        }
        Break(code as u8)
    }
}

/// Two of the core's routes are not for programs.
#[inline]
fn relay(message: Message) -> Reply {
    let route =
        info().routes.get(message.header.slot().0.wrapping_sub(Slot::FIRST_ROUTE.0) as usize);
    match route {
        Some(route) if ![FAULTS, <dyn Lives>::ID].contains(&route.interface) => rpc::relay(message),
        _ => Reply::failed(Errno::EPERM.0),
    }
}

fn wait(key: Key, address: u64, expected: u64, deadline: u64, mode: Wait) -> Result<()> {
    use tessera_runtime::abi::Error::Busy;
    match app::wait(key, address, expected as u32, u32::MAX, mode, Instant(deadline)) {
        // The word has changed. Whoever waits looks again.
        Ok(()) | Err(Busy) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn write(address: u64, bytes: &[u8]) -> Result<()> {
    if app::write(address, bytes) == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
}
