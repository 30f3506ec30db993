//! What a driver container asks of the core, for the devices that devmgr has given it.

pub mod interrupts {
    //! Each domain has a word of 64 bits, which its devices' interrupts set.

    use tessera_abi::call::Op;
    use tessera_abi::{Errno, Instant};

    use crate::native::simple;

    /// Waits until a bit of `mask` is set, and then clears and returns those that are. A wired line is
    /// masked from when it fires until the next wait for its bit. It fails with `ETIMEDOUT`. No signal
    /// ends it, but a thread that a service has spawned gets `EINTR` once that service has faulted.
    pub fn wait(mask: u64, deadline: Instant) -> Result<u64, Errno> {
        simple(Op::AwaitInterrupts, [mask, deadline.0]).map(|reply| reply.value)
    }

    /// Sets bits, as a device would.
    pub fn raise(mask: u64) {
        let _ = simple(Op::RaiseInterrupts, [mask]);
    }
}

pub mod ports {
    //! A PC's I/O ports.

    use tessera_abi::Errno;
    use tessera_abi::call::Op;

    use crate::native::simple;

    pub fn read(port: u16) -> Result<u8, Errno> {
        simple(Op::PortRead, [port.into()]).map(|reply| reply.value as u8)
    }

    pub fn write(port: u16, value: u8) -> Result<(), Errno> {
        simple(Op::PortWrite, [port.into(), value.into()]).map(drop)
    }
}
