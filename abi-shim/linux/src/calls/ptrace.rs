//! The tracer's side of `ptrace`: its structures, over the state that proc keeps of a stopped thread.

use linux_raw_sys::general::SIGTRAP;
use linux_raw_sys::ptrace::{
    PTRACE_ATTACH, PTRACE_CONT, PTRACE_DETACH, PTRACE_EVENTMSG_SYSCALL_ENTRY,
    PTRACE_GET_SYSCALL_INFO, PTRACE_GETEVENTMSG, PTRACE_GETREGSET, PTRACE_GETSIGINFO,
    PTRACE_GETSIGMASK, PTRACE_INTERRUPT, PTRACE_KILL, PTRACE_LISTEN, PTRACE_PEEKDATA,
    PTRACE_PEEKSIGINFO, PTRACE_PEEKSIGINFO_SHARED, PTRACE_PEEKTEXT, PTRACE_POKEDATA,
    PTRACE_POKETEXT, PTRACE_SEIZE, PTRACE_SETOPTIONS, PTRACE_SETREGSET, PTRACE_SETSIGINFO,
    PTRACE_SETSIGMASK, PTRACE_SINGLESTEP, PTRACE_SYSCALL, PTRACE_SYSCALL_INFO_ENTRY,
    PTRACE_SYSCALL_INFO_EXIT, PTRACE_SYSCALL_INFO_NONE, PTRACE_SYSEMU, PTRACE_SYSEMU_SINGLESTEP,
    PTRACE_TRACEME,
};
use tessera_interfaces::debugging::{Registers, Stopped};
use tessera_interfaces::signals::SignalInfo;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::io::Part;
use crate::signal::{FullInfo, check_set_size};
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{DEBUGGING, MEMORY, Result, arch};

/// `NT_PRSTATUS` and `NT_PRFPREG`.
pub const GENERAL: u32 = 1;
pub const FLOATING: u32 = 2;

const WORD: usize = size_of::<u64>();
/// `si_code` at a call's entry or exit, under `PTRACE_O_TRACESYSGOOD`.
const AT_CALL: i32 = SIGTRAP as i32 | 0x80;

/// `struct ptrace_syscall_info`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
struct CallInfo {
    stage: u32,
    architecture: u32,
    pc: u64,
    sp: u64,
    /// The number and the arguments; or the result, and a byte that says if that is an error.
    details: [u64; 7],
}

/// `struct ptrace_peeksiginfo_args`.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
struct Peek {
    first: u64,
    flags: u32,
    count: i32,
}

pub fn ptrace(
    _: &mut Task,
    request: u32,
    tracee: i32,
    address: u64,
    data: UserPtr<u8>,
) -> Result<usize> {
    match request {
        PTRACE_TRACEME
        | PTRACE_ATTACH
        | PTRACE_SEIZE
        | PTRACE_DETACH
        | PTRACE_KILL
        | PTRACE_INTERRUPT
        | PTRACE_LISTEN
        | PTRACE_SETOPTIONS
        | PTRACE_CONT
        | PTRACE_SYSCALL
        | PTRACE_SINGLESTEP
        | PTRACE_SYSEMU
        | PTRACE_SYSEMU_SINGLESTEP => {
            DEBUGGING.request(request, tracee, address, data.address()).map(|()| 0)
        }
        _ => inspect(request, tracee, address, data),
    }
}

#[inline(never)]
fn inspect(request: u32, tracee: i32, address: u64, data: UserPtr<u8>) -> Result<usize> {
    let mut stopped = Stopped::new_zeroed();
    DEBUGGING.examine(tracee, &mut stopped)?;
    let Stopped { registers, info, space, .. } = &mut stopped;
    let mut word = data.address();
    match request {
        PTRACE_PEEKTEXT | PTRACE_PEEKDATA => {
            whole_word(MEMORY.peek(*space, address, LeaseMut::new(word.as_mut_bytes())))?;
            data.cast().write(&word)
        }
        PTRACE_POKETEXT | PTRACE_POKEDATA => {
            whole_word(MEMORY.poke(*space, address, Lease::new(word.as_bytes())))
        }
        PTRACE_GETEVENTMSG => data.cast().write(&stopped.message),
        PTRACE_GETSIGINFO if *info == SignalInfo::default() => Err(Errno::EINVAL),
        PTRACE_GETSIGINFO => data.cast().write(&FullInfo::from(*info)),
        PTRACE_SETSIGINFO => DEBUGGING.set_info(tracee, &data.cast::<FullInfo>().read()?.head),
        PTRACE_PEEKSIGINFO => {
            return copy_queued(tracee, UserPtr::new(address).read()?, data.cast());
        }
        PTRACE_GETSIGMASK => {
            check_set_size(address as usize)?;
            data.cast().write(&stopped.blocked)
        }
        PTRACE_SETSIGMASK => {
            check_set_size(address as usize)?;
            DEBUGGING.request(request, tracee, 0, data.cast().read()?)
        }
        PTRACE_GET_SYSCALL_INFO => return describe_call(&stopped, data, address as usize),
        PTRACE_GETREGSET => copy_set(registers, address as u32, data.cast(), false),
        PTRACE_SETREGSET => {
            copy_set(registers, address as u32, data.cast(), true)?;
            store(tracee, registers)
        }
        _ if arch::older_request(registers, request, address, data)? => store(tracee, registers),
        _ => Ok(()),
    }
    .map(|()| 0)
}

fn whole_word(moved: Result<usize>) -> Result<()> {
    if moved == Ok(WORD) { Ok(()) } else { Err(Errno::EIO) }
}

fn store(tracee: i32, registers: &Registers) -> Result<()> {
    arch::check_registers(registers)?;
    DEBUGGING.set_registers(tracee, registers)
}

/// Copies as much of a set as the vector holds, and tells the caller how much that was.
fn copy_set(
    registers: &mut Registers,
    kind: u32,
    vector: UserPtr<Part>,
    writing: bool,
) -> Result<()> {
    let Part { base, len } = vector.read()?;
    let (bytes, element) = arch::register_set(registers, kind, writing)?;
    require(len.is_multiple_of(element))?;
    let (place, len) = (UserPtr::new(base), len.min(bytes.len()));
    if writing { place.read_slice(&mut bytes[..len]) } else { place.write_slice(&bytes[..len]) }?;
    vector.cast::<usize>().at(1).write(&len)
}

fn copy_queued(
    tracee: i32,
    Peek { first, flags, count }: Peek,
    into: UserPtr<FullInfo>,
) -> Result<usize> {
    only(flags, PTRACE_PEEKSIGINFO_SHARED)?;
    require(count >= 0)?;
    let (mut done, mut info) = (0, SignalInfo::default());
    while done < count as usize
        && DEBUGGING.queued(tracee, flags != 0, first.saturating_add(done as u64), &mut info)?
    {
        match into.at(done).write(&info.into()) {
            Ok(()) => done += 1,
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => break,
        }
    }
    Ok(done)
}

/// Returns how much there is to say, whatever `room` is.
fn describe_call(stopped: &Stopped, into: UserPtr<u8>, room: usize) -> Result<usize> {
    const LAST_ERRNO: u64 = 4095;
    let mut regs = arch::user_registers(&stopped.registers);
    let (pc, sp) = (regs.program_counter(), arch::stack_pointer(&regs));
    let mut info = CallInfo { architecture: arch::AUDIT_ARCH, pc, sp, ..CallInfo::default() };
    let (stage, details) = if stopped.info.code != AT_CALL {
        (PTRACE_SYSCALL_INFO_NONE, 0)
    } else if stopped.message == PTRACE_EVENTMSG_SYSCALL_ENTRY.into() {
        info.details[0] = arch::call_of(&stopped.registers) as u64;
        info.details[1..].copy_from_slice(&arch::arguments(&regs));
        (PTRACE_SYSCALL_INFO_ENTRY, size_of_val(&info.details))
    } else {
        let result = *arch::result(&mut regs);
        info.details[..2].copy_from_slice(&[result, (result >= LAST_ERRNO.wrapping_neg()).into()]);
        (PTRACE_SYSCALL_INFO_EXIT, WORD + 1)
    };
    info.stage = stage;
    let len = core::mem::offset_of!(CallInfo, details) + details;
    into.write_slice(&info.as_bytes()[..len.min(room)]).map(|()| len)
}
