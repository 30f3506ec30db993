//! The server's end.

use tessera_interfaces::Result;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{
    Errno, Faults, Instant, Lease, LeaseMut, Service, ThreadId, Wait, native, thread,
};
use tessera_test_services::workshop::{KEY, SECRET, Workshop};

#[derive(Default)]
pub struct Bench {
    /// How many calls wait, and how often they have been let go.
    gathered: Mutex<(u32, u32)>,
    changed: Condvar,
    secret: Mutex<u64>,
}

impl Service for Bench {
    const NAME: &'static str = "workshop";

    fn new() -> Self {
        Self::default()
    }
}

fn check(key: u64) -> Result<()> {
    if key == KEY { Ok(()) } else { Err(Errno::EPERM) }
}

impl Workshop for Bench {
    fn subtract(&self, from: u64, amount: u64) -> Result<u64> {
        Ok(from.wrapping_sub(amount))
    }

    fn digits(&self, a: u8, b: u8, c: u8, d: u8, e: u8, f: u8, g: u8, h: u8) -> Result<(u64, u32)> {
        Ok((
            [a, b, c, d, e, f, g, h].iter().fold(0, |high, &it| high * 10 + u64::from(it)),
            h.into(),
        ))
    }

    fn refuse(&self, errno: u16) -> Result<()> {
        Err(Errno(errno))
    }

    fn thread(&self) -> Result<ThreadId> {
        Ok(thread::current())
    }

    fn reverse(&self, from: &[u8], into: &mut [u8]) -> Result<ThreadId> {
        into.iter_mut().zip(from.iter().rev()).for_each(|(place, &byte)| *place = byte);
        self.thread()
    }

    fn stripe(&self, mut into: LeaseMut<'_>, step: u32, byte: u8) -> Result<ThreadId> {
        let mut places = (0..into.len()).step_by(step.max(1) as usize);
        places.try_for_each(|at| into.slice(at, 1).write_all(&[byte]))?;
        self.thread()
    }

    fn sum(&self, from: Lease<'_>) -> Result<(u64, u32)> {
        let mut room = [0; 1024];
        let sum = |at| {
            let len = from.slice(at, 1024).read(&mut room, Faults::Take);
            room[..len].iter().map(|&byte| u64::from(byte)).sum::<u64>()
        };
        Ok(((0..from.len()).step_by(1024).map(sum).sum(), thread::current().0))
    }

    fn work(&self, key: u64, nanos: u64) -> Result<()> {
        check(key).map(|()| crate::work(nanos))
    }

    fn gather(&self, key: u64, count: u32) -> Result<()> {
        check(key)?;
        let mut gathered = self.gathered.lock();
        let round = gathered.1;
        gathered.0 += 1;
        if gathered.0 == count {
            *gathered = (0, round + 1);
            self.changed.notify_all();
        }
        while gathered.1 == round {
            let woken = self.changed.wait(&mut gathered, Wait::Killable, Instant::NEVER);
            woken.inspect_err(|_| gathered.0 -= 1)?;
        }
        Ok(())
    }

    fn gathered(&self) -> Result<u32> {
        Ok(self.gathered.lock().0)
    }

    fn address_of_secret(&self) -> Result<u64> {
        let secret = &mut *self.secret.lock();
        *secret = SECRET;
        Ok(&raw const *secret as u64)
    }

    fn scribble(&self, key: u64, channel: u32, seed: u64, nanos: u64) -> Result<()> {
        check(key).and_then(|()| crate::scribble(channel, seed, nanos))
    }

    fn has_channel(&self, channel: u32) -> Result<bool> {
        Ok(crate::has_channel(channel))
    }

    fn die(&self, key: u64) -> Result<()> {
        check(key).map(|()| native::abort())
    }
}
