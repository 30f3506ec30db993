//! Putting a guest in its RAM. For a kernel, Linux's `Documentation/arch/arm64/booting.rst` is the contract.

use tessera_runtime::thread;
use zerocopy::FromBytes;

use crate::power::Start;
use crate::{Machine, Result};

const STEP: usize = 2 << 20;

impl Machine {
    /// The offsets of the kernel, the initial RAM disk and the device tree, which has the last 2 MiB.
    fn places(&self) -> Option<[u64; 3]> {
        let ([_, offset, size], _) = <[u64; 3]>::read_from_prefix(self.parts[0]).ok()?;
        let tree = self.memory.len().checked_sub(STEP as u64)?;
        let initrd = tree.checked_sub(self.parts[1].len().next_multiple_of(STEP) as u64)?;
        let end = offset.checked_add(size.max(self.parts[0].len() as u64))?;
        (end <= initrd).then_some([offset, initrd, tree])
    }

    pub fn check_fit(&self) -> core::result::Result<(), &'static str> {
        let fits = if self.is_cell() {
            self.parts[0].len() as u64 <= self.memory.len()
        } else {
            self.places().is_some()
        };
        fits.then_some(()).ok_or("what it boots does not fit in its `memory`")
    }

    /// In steps, for the watchdog's sake.
    fn put(&self, address: u64, bytes: &[u8]) -> Result<()> {
        for (address, step) in (address..).step_by(STEP).zip(bytes.chunks(STEP)) {
            self.memory.write(address, step)?;
            thread::progress();
        }
        Ok(())
    }

    fn for_each_step(&self, act: fn(tessera_runtime::machine::Shared)) {
        for step in self.memory.bytes.0.chunks(STEP) {
            act(tessera_runtime::machine::Shared(step));
            thread::progress();
        }
    }

    /// No vCPU may be running. Returns how the first one starts.
    pub fn load(&self) -> Result<Start> {
        let (base, [program, initrd, _]) = (self.memory.start, self.parts);
        let start =
            match self.places().filter(|_| !self.is_cell()).map(|all| all.map(|it| base + it)) {
                Some([entry, initrd_at, tree]) => {
                    self.put(entry, program)?;
                    self.put(initrd_at, initrd)?;
                    self.put(tree, &self.device_tree(initrd_at..initrd_at + initrd.len() as u64))?;
                    Start { entry, argument: tree }
                }
                None => {
                    self.for_each_step(|it| it.zero());
                    self.put(base, program)?;
                    Start { entry: base + self.plan.entry, argument: base + self.memory.len() }
                }
            };
        // All of it, or a line from the last life might be written over what this one stores with its caches off.
        self.for_each_step(|it| it.clean());
        Ok(start)
    }
}
