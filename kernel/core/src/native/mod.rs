//! Calls on the core's own objects. Each checks all of its words before it changes anything.

mod capabilities;
mod channels;
mod counters;
mod devices;
mod machines;
mod memory;
mod system;
mod threads;
pub mod world;

use tessera_abi::Error;
use tessera_abi::call::{Op, Reply, WORDS};
use tessera_abi::lease::Descriptor;
use tessera_guards::Guard;
use tessera_hal::Call;
use tessera_structures::capability::Capability;

use crate::domain::Domain;
use crate::{Result, copy, sched};

/// A native call, from the domain that the running thread is in.
#[derive(Clone, Copy)]
struct Request<'a> {
    caller: &'static Domain,
    call: &'a Call,
}

impl<'a> Request<'a> {
    #[inline(always)]
    fn words(self) -> &'a [u64; WORDS] {
        &self.call.message.words
    }
}

const DONE: Reply = Reply::ok(0, 0);

#[inline(always)]
fn value(value: impl Into<u64>) -> Reply {
    Reply::ok(value.into(), 0)
}

#[inline(always)]
fn narrow<T: TryFrom<u64>>(word: u64) -> Result<T> {
    T::try_from(word).map_err(|_| Error::Invalid)
}

#[inline(never)]
pub fn perform(caller: &'static Domain, capability: Capability, call: &Call) -> Reply {
    let op = Op::from_method(call.message.header.method())
        .filter(|op| Guard::Objects.allows(capability.is_object(op.slot())));
    let Some(op) = op else { return Error::Denied.into() };
    let reply = handler(op)(Request { caller, call });
    // The call may have woken a thread that is more urgent.
    sched::preempt_if_asked();
    reply
}

#[inline(always)]
fn handler(op: Op) -> fn(Request) -> Reply {
    macro_rules! table {
        ($($op:ident => $handler:path,)*) => {
            match op { $(Op::$op => |request| $handler(request).unwrap_or_else(Reply::from),)* }
        };
    }
    table! {
        Copy => copy,
        Wait => threads::wait,
        Wake => threads::wake,
        LockWait => threads::lock_wait,
        LockWake => threads::lock_wake,
        Notify => threads::notify,
        AwaitNotification => threads::await_notification,
        Yield => threads::yield_now,
        Cpu => threads::cpu,
        Spawn => threads::spawn,
        Interrupt => threads::interrupt,
        UpdateThreads => threads::update,
        Recall => threads::recall,
        ExtendBudgets => threads::extend_budgets,
        BindCore => threads::bind_core,
        AwaitWork => threads::await_work,
        CreateChannel => channels::create,
        CloseChannel => channels::close,
        JoinChannel => channels::join,
        NoteLock => counters::note_lock,
        CountLocks => counters::count_locks,
        LockUse => counters::lock_use,
        JoinWorlds => world::join,
        SwitchWorld => world::switch,
        OpenMachine => machines::open,
        MapGuest => machines::map,
        RunVcpu => machines::run,
        RaiseVirtual => machines::raise,
        Inspect => capabilities::inspect,
        Grant => capabilities::grant,
        Revoke => capabilities::revoke,
        AwaitInterrupts => devices::await_interrupts,
        RaiseInterrupts => devices::raise_interrupts,
        PortRead => devices::read_port,
        PortWrite => devices::write_port,
        Describe => devices::describe,
        MapRegisters => devices::map_registers,
        CreateDma => devices::create_dma,
        ReleaseDma => devices::release_dma,
        RegainDma => devices::regain_dma,
        BindLine => devices::bind_line,
        BindMessages => devices::bind_messages,
        UnbindLines => devices::unbind_lines,
        DomainName => devices::domain_name,
        Doorbell => devices::doorbell,
        GivePorts => devices::give_ports,
        Caller => system::caller,
        Progress => system::progress,
        Watch => system::watch,
        LastEnd => system::last_end,
        Grow => system::grow,
        GrowStack => system::grow_stack,
        Log => system::log,
        Abort => system::abort,
        Start => system::start,
        AwaitFault => system::await_fault,
        Kill => system::kill,
        Status => system::status,
        ConsoleRead => system::console_read,
        ConsoleWrite => system::console_write,
        PowerOff => system::power_off,
        SetEpoch => system::set_epoch,
        ChunkTake => memory::take_chunk,
        ChunkBorrow => memory::borrow_chunk,
        ChunksToBorrow => memory::chunks_to_borrow,
        ChunkReturn => memory::return_chunk,
        ChunksFree => memory::free_chunks,
        Trim => memory::trim,
        PoolUsage => memory::pool_usage,
        HeapUsage => memory::heap_usage,
        FramesLend => memory::lend,
        FramesZero => memory::zero,
        SpaceCreate => memory::create_space,
        SpaceDestroy => memory::destroy_space,
        Map => memory::map,
        Unmap => memory::unmap,
        UnmapWritable => memory::unmap_writable,
        Share => memory::share,
        Protect => memory::protect,
        Move => memory::move_pages,
        Query => memory::query,
        Survey => memory::survey,
        SpaceTables => memory::count_tables,
    }
}

fn copy(request: Request) -> Result<Reply> {
    let &[to, to_meta, from, from_meta, mode, ..] = request.words();
    let (to, from) =
        (Descriptor { start: to, meta: to_meta }, Descriptor { start: from, meta: from_meta });
    crate::watchdog::note_progress();
    copy::between_leases(request.caller, to, from, mode, request.call.stack).map(value)
}
