//! What the code that `#[interface]` generates is built from.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use tessera_abi::Errno;
use tessera_abi::bundle::interface_id;
use tessera_abi::call::{Header, MAX_LEASES, Slot};
pub use tessera_abi::call::{Message, Reply};
use tessera_abi::lease::{Descriptor, Origin};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use crate::channel::Client;
pub use crate::signature::{Method, Parameter, Passing};
use crate::{Faults, Lease, LeaseMut, Word, arch};

/// The most bytes in a `&[T]` or `&mut [T]` argument.
pub const MAX_BUFFER: usize = 4096;

/// Implemented for `dyn Trait`.
pub trait Interface: Sync + 'static {
    const NAME: &'static str;
    const ID: u32 = interface_id(Self::NAME);
    /// In the order of their numbers.
    const METHODS: &'static [Method] = &[];
    /// Whether any method has an argument that is not a word.
    const HAS_LEASES: bool = true;
    fn remote(endpoint: &'static Endpoint) -> &'static Self;
    fn over(channel: &'static Client) -> &'static Self;
}

/// Implemented for `dyn Trait`: decodes a call and makes it on `S`.
pub trait Dispatch<S> {
    fn dispatch(server: &S, message: &Message) -> Reply;
}

/// A capability to call a server. It implements every interface.
#[derive(Clone, Copy)]
pub struct Endpoint(Slot);

impl Endpoint {
    pub fn at(slot: Slot) -> &'static Self {
        static ALL: [Endpoint; Slot::COUNT] = {
            let (mut all, mut i) = ([Endpoint(Slot::NONE); Slot::COUNT], 0);
            while i < Slot::COUNT {
                all[i] = Endpoint(Slot(i as u8));
                i += 1;
            }
            all
        };
        ALL.get(usize::from(slot.0)).unwrap_or(&Endpoint(Slot::NONE))
    }
}

/// What a method returns.
pub trait Output: Sized {
    fn into_reply(self) -> Reply;
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl Output for () {
    #[inline]
    fn into_reply(self) -> Reply {
        Reply::ok(0, 0)
    }

    #[inline]
    fn from_reply(_: Reply) -> Option<Self> {
        Some(())
    }
}

impl<T: Word> Output for T {
    #[inline]
    fn into_reply(self) -> Reply {
        Reply::ok(self.into_word(), 0)
    }

    #[inline]
    fn from_reply(reply: Reply) -> Option<Self> {
        T::from_word(reply.value)
    }
}

impl<T: Word> Output for (T, u32) {
    #[inline]
    fn into_reply(self) -> Reply {
        Reply::ok(self.0.into_word(), self.1)
    }

    #[inline]
    fn from_reply(reply: Reply) -> Option<Self> {
        Some((T::from_word(reply.value)?, reply.extra()))
    }
}

/// `Lease` or `LeaseMut`.
pub trait AnyLease: sealed::AnyLease {}
impl<T: sealed::AnyLease> AnyLease for T {}

mod sealed {
    use super::{Descriptor, Lease, LeaseMut, Origin};

    pub trait AnyLease {
        fn descriptor(&self) -> Descriptor;
        fn received(index: usize, len: usize) -> Self;
        fn buffer(address: u64, len: usize) -> Self;
    }

    macro_rules! leases {
        ($($lease:ident),*) => {$(
            impl AnyLease for $lease<'_> {
                #[inline]
                fn descriptor(&self) -> Descriptor {
                    self.0
                }

                #[inline]
                fn received(index: usize, len: usize) -> Self {
                    Self::at(Origin::Received(index), 0, len)
                }

                #[inline]
                fn buffer(address: u64, len: usize) -> Self {
                    Self::posted(address, len)
                }
            }
        )*};
    }

    leases!(Lease, LeaseMut);
}

/// A call being put together. What it lends stays borrowed until it has been sent.
pub struct Request<'a>(arch::Words, PhantomData<&'a mut &'a ()>);

impl Default for Request<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self([MaybeUninit::uninit(); _], PhantomData)
    }
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub fn word(&mut self, at: usize, value: impl Word) {
        self.0[at].write(value.into_word());
    }

    #[inline(always)]
    pub fn lease(&mut self, at: usize, lease: impl AnyLease + 'a) {
        let Descriptor { start, meta } = lease.descriptor();
        self.0[at].write(start);
        self.0[at + 1].write(meta);
    }

    #[inline(always)]
    pub fn input<T: IntoBytes + Immutable + ?Sized>(&mut self, at: usize, value: &'a T) {
        self.lease(at, Lease::new(value.as_bytes()));
    }

    #[inline(always)]
    pub fn output<T: IntoBytes + FromBytes + ?Sized>(&mut self, at: usize, value: &'a mut T) {
        self.lease(at, LeaseMut::new(value.as_mut_bytes()));
    }

    /// Makes the call. The first `leases` pairs of words must have been set by the three methods above.
    #[inline(always)]
    pub fn send<R: Output>(self, to: &Endpoint, method: u8, leases: u8) -> Result<R, Errno> {
        // SAFETY: the server can reach only the leases, whose memory is borrowed for `'a`.
        outcome(unsafe { arch::invoke(Header::new(to.0, method, leases), self.0) })
    }

    /// The same over a channel.
    ///
    /// # Safety
    /// The first `N` words must have been set.
    #[inline(always)]
    pub unsafe fn post<R: Output, const N: usize>(
        self,
        to: &Client,
        method: u8,
        leases: u8,
    ) -> Result<R, Errno> {
        // SAFETY: the caller's promise.
        let word = |at: usize| if at < N { unsafe { self.0[at].assume_init() } } else { 0 };
        let header = Header::new(Slot::SELF, method, leases);
        outcome(match leases {
            0 => to.call::<N>(header, core::array::from_fn(word)),
            // SAFETY: as in `send`.
            _ => unsafe { to.call_with_leases(header, &core::array::from_fn(word)) },
        })
    }
}

#[inline(always)]
fn outcome<R: Output>(reply: Reply) -> Result<R, Errno> {
    match reply.status() {
        0 => R::from_reply(reply).ok_or(Errno::EIO),
        status => Err(Errno::from_status(status)),
    }
}

/// For IC0: makes a call as its thread's application has spelled it. Every lease is of that one's memory.
pub fn relay(Message { mut words, header }: Message) -> Reply {
    let leases = header.leases().min(MAX_LEASES);
    for [start, meta] in words.as_chunks_mut().0.iter_mut().take(leases) {
        let lent = Descriptor { start: *start, meta: *meta };
        *meta = Descriptor::new(Origin::Application, lent.start, lent.size(), lent.writable()).meta;
    }
    if !(Slot::FIRST_ROUTE.0..Slot::FIRST_GRANTED.0).contains(&header.slot().0) {
        return tessera_abi::Error::Denied.into();
    }
    let header = Header::new(header.slot(), header.method(), leases as u8);
    // SAFETY: the slot is a route's, and a server can reach only the leases.
    unsafe { arch::invoke(header, words.map(MaybeUninit::new)) }
}

/// Plain data that a server copies in or out.
pub trait Buffer: FromBytes + IntoBytes + Immutable {
    /// Stack space for the largest value.
    type Room;

    /// The first `len` bytes of `room` as a value that is not yet set, if `len` fits the type.
    fn place(room: &mut Self::Room, len: usize) -> Option<*mut Self>;
}

impl<T: FromBytes + IntoBytes + Immutable> Buffer for T {
    type Room = MaybeUninit<T>;

    #[inline]
    fn place(room: &mut Self::Room, len: usize) -> Option<*mut T> {
        (len == size_of::<T>()).then_some(room.as_mut_ptr())
    }
}

impl<T: FromBytes + IntoBytes + Immutable> Buffer for [T] {
    type Room = MaybeUninit<[u64; MAX_BUFFER / 8]>;

    #[inline]
    fn place(room: &mut Self::Room, len: usize) -> Option<*mut [T]> {
        const { assert!(align_of::<T>() <= 8 && size_of::<T>() != 0) };
        (len <= MAX_BUFFER && len.is_multiple_of(size_of::<T>())).then(|| {
            core::ptr::slice_from_raw_parts_mut(room.as_mut_ptr().cast(), len / size_of::<T>())
        })
    }
}

#[inline(always)]
fn lease_len(message: &Message, at: usize) -> usize {
    (message.words[at + 1] & Descriptor::MAX_LEN) as usize
}

#[inline(always)]
pub fn word<T: Word>(message: &Message, at: usize) -> Result<T, Errno> {
    T::from_word(message.words[at]).ok_or(Errno::EINVAL)
}

#[inline(always)]
pub fn lease<L: AnyLease>(message: &Message, at: usize) -> L {
    // A channel's worker has checked as many leases as the header counts. The core refuses any other.
    if arch::has_channels() && message.header.is_posted() && at / 2 < message.header.leases() {
        return L::buffer(message.words[at], lease_len(message, at));
    }
    L::received(at / 2, lease_len(message, at))
}

#[inline]
pub fn copy_in<'r, T: Buffer + ?Sized>(
    message: &Message,
    at: usize,
    room: &'r mut T::Room,
) -> Result<&'r T, Errno> {
    let len = lease_len(message, at);
    let value = T::place(room, len).ok_or(Errno::EINVAL)?;
    let mut target = LeaseMut::at(Origin::Own, value.cast::<u8>() as u64, len);
    if len != 0 && target.copy_from(lease(message, at), Faults::Take) != len {
        return Err(Errno::EFAULT);
    }
    // SAFETY: every byte has been written, and any bytes are a valid `T`.
    Ok(unsafe { &*value })
}

#[inline]
pub fn zeroed<'r, T: Buffer + ?Sized>(
    message: &Message,
    at: usize,
    room: &'r mut T::Room,
) -> Result<&'r mut T, Errno> {
    let len = lease_len(message, at);
    let value = T::place(room, len).ok_or(Errno::EINVAL)?;
    // SAFETY: `value` is `len` bytes of `room`, and zeros are a valid `T`.
    unsafe {
        value.cast::<u8>().write_bytes(0, len);
        Ok(&mut *value)
    }
}

#[inline]
pub fn copy_out<T: Buffer + ?Sized>(message: &Message, at: usize, value: &T) -> Result<(), Errno> {
    lease::<LeaseMut>(message, at).write_all(value.as_bytes())
}

#[inline(always)]
pub fn reply<R: Output>(handler: impl FnOnce() -> Result<R, Errno>) -> Reply {
    handler().map_or_else(|errno| Reply::failed(errno.0), R::into_reply)
}

#[inline(always)]
pub fn unknown_method() -> Reply {
    Reply::failed(Errno::ENOSYS.0)
}

/// The method that every interface has: its server's [`heap_usage`](crate::heap_usage).
pub const HEAP_IN_USE: u8 = 254;

#[cold]
pub fn common_method(message: &Message) -> Reply {
    match message.header.method() {
        crate::channel::VISIT if arch::has_channels() => reply(|| crate::channel::visit(message)),
        HEAP_IN_USE => {
            let (used, spare) = crate::heap_usage();
            Reply::ok(used as u64, spare as u32)
        }
        _ => unknown_method(),
    }
}
