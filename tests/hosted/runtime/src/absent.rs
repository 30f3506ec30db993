//! What the real modules name of channels and user threads, which IC0 has not.

pub mod channel {
    use tessera_abi::Errno;
    use tessera_abi::call::{Header, Message, Reply, Slot, WORDS};

    pub(crate) const VISIT: u8 = 253;

    pub enum Client {}

    impl Client {
        pub(crate) fn of(_: Slot, _: usize, _: bool) -> &'static Self {
            unreachable!()
        }

        pub(crate) fn close(&self) {
            match *self {}
        }

        pub(crate) fn call<const N: usize>(&self, _: Header, _: [u64; N]) -> Reply {
            match *self {}
        }

        pub(crate) unsafe fn call_with_leases(&self, _: Header, _: &[u64; WORDS]) -> Reply {
            match *self {}
        }
    }

    pub fn accept(_: &Message, _: impl Fn(&Message) -> Reply) -> Result<(), Errno> {
        unreachable!()
    }

    pub(crate) fn visit(_: &Message) -> Result<(), Errno> {
        unreachable!()
    }

    pub(crate) unsafe fn note_written(_: u64, _: usize) {
        unreachable!()
    }
}

pub mod park {
    use core::sync::atomic::AtomicU32;

    #[expect(dead_code)]
    pub enum Until<'a> {
        Turn,
        Deadline,
        Change(&'a AtomicU32, u32),
    }

    pub fn scheduler() -> Option<()> {
        None
    }

    pub fn on(_: &Until, _: tessera_abi::Instant) -> bool {
        false
    }

    pub fn poke() {}
}
