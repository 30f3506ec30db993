//! The thread that takes each of the normal world's calls, as `drivers/tee/optee/optee_smc.h` has them. Their
//! words are 32 bits wide.

use tessera_runtime::Instant;
use tessera_runtime::native::interrupts;
use tessera_runtime::world::{self, FOREIGN_INTERRUPT};

use crate::worker::{News, WORKER_HAS_NEWS};
use crate::{Front, WORKERS};

const RETURN_FROM_RPC: u32 = 0x3200_0003;
const CALL_WITH_ARG: u32 = 0x3200_0004;
const OS_UUID: u32 = 0xb200_0000;
const OS_REVISION: u32 = 0xb200_0001;
const SHARED_MEMORY: u32 = 0xb200_0007;
const EXCHANGE_CAPABILITIES: u32 = 0xb200_0009;
const DISABLE_CACHE: u32 = 0xb200_000a;
const ENABLE_CACHE: u32 = 0xb200_000b;
const THREAD_COUNT: u32 = 0xb200_000f;
const PROTOCOL_UID: u32 = 0xbf00_ff01;
const PROTOCOL_REVISION: u32 = 0xbf00_ff03;

pub const OK: u32 = 0;
const THREAD_LIMIT: u32 = 1;
const CANNOT_RESUME: u32 = 3;
pub const BAD_ADDRESS: u32 = 4;
pub const BAD_COMMAND: u32 = 5;
const NOT_AVAILABLE: u32 = 7;
const UNKNOWN_FUNCTION: u32 = u32::MAX;
/// Added to the number of a request to the normal world.
const RPC: u32 = 0xffff_0000;
const HANDLE_INTERRUPT: u32 = 4;

/// Capabilities: a fixed region of shared memory, and null buffers.
const RESERVED_MEMORY_AND_NULL: u32 = 1 | 1 << 4;
const CACHED: u32 = 1;

pub fn joined(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl Front {
    pub fn keep_gate(&self) {
        let mut results = [0; 4];
        loop {
            let call = world::switch(results).expect("the front has joined the worlds");
            results = self.answer(call.map(|word| word as u32));
        }
    }

    fn answer(&self, call: [u32; 8]) -> [u64; 4] {
        let results = match call[0] {
            CALL_WITH_ARG => {
                match self.workers.iter().position(|it| it.begin(joined(call[1], call[2]))) {
                    Some(number) => self.attend(number),
                    None => [THREAD_LIMIT, 0, 0, 0],
                }
            }
            RETURN_FROM_RPC => match self.workers.get(call[3] as usize) {
                Some(worker) if worker.resume(call) => self.attend(call[3] as usize),
                _ => [CANNOT_RESUME, 0, 0, 0],
            },
            SHARED_MEMORY => {
                let shared = self.shared().expect("it was mapped at the start");
                return [OK.into(), shared.start, shared.bytes.len() as u64, CACHED.into()];
            }
            PROTOCOL_UID => [0x384f_b3e0, 0xe7f8_11e3, 0xaf63_0002, 0xa5d5_c51b],
            PROTOCOL_REVISION => [2, 0, 0, 0],
            OS_UUID => [0x7e55_e7a0, 0x5b1c_4d0e, 0x9a36_1f4c, 0x62d8_0b71],
            OS_REVISION => [0, 1, 0, 0],
            EXCHANGE_CAPABILITIES => [OK, RESERVED_MEMORY_AND_NULL, 0, 0],
            THREAD_COUNT => [OK, WORKERS as u32, 0, 0],
            // No buffer of the normal world's is kept from one call to the next.
            DISABLE_CACHE => [NOT_AVAILABLE, 0, 0, 0],
            ENABLE_CACHE => [OK, 0, 0, 0],
            _ => [UNKNOWN_FUNCTION, 0, 0, 0],
        };
        results.map(u64::from)
    }

    /// Lets this world run, until that worker or an interrupt needs the normal one.
    fn attend(&self, number: usize) -> [u32; 4] {
        let mut raised = 0;
        loop {
            match self.workers[number].news() {
                Some(News::Done(status)) => return [status, 0, 0, 0],
                Some(News::Request([function, a, b])) => {
                    return [RPC + function, a, b, number as u32];
                }
                None if raised & FOREIGN_INTERRUPT != 0 => {
                    return [RPC + HANDLE_INTERRUPT, 0, 0, number as u32];
                }
                None => {}
            }
            raised =
                interrupts::wait(FOREIGN_INTERRUPT | WORKER_HAS_NEWS, Instant::NEVER).unwrap_or(0);
        }
    }
}
