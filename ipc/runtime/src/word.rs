//! Values that travel in one register.

use tessera_abi::{Access, Frame, Instant, SpaceId, ThreadId};

/// A value that fits a register. The receiver checks it: `None` refuses the call with `EINVAL`.
pub trait Word: Sized {
    fn into_word(self) -> u64;
    fn from_word(word: u64) -> Option<Self>;
}

macro_rules! integers {
    ($($ty:ty as $wide:ty),*) => {$(
        impl Word for $ty {
            #[inline]
            fn into_word(self) -> u64 {
                self as u64
            }

            #[inline]
            fn from_word(word: u64) -> Option<Self> {
                Self::try_from(word as $wide).ok()
            }
        }
    )*};
}

integers!(u8 as u64, u16 as u64, u32 as u64, u64 as u64, usize as u64, i32 as i64, i64 as i64);

impl Word for bool {
    #[inline]
    fn into_word(self) -> u64 {
        self.into()
    }

    #[inline]
    fn from_word(word: u64) -> Option<Self> {
        (word <= 1).then_some(word == 1)
    }
}

/// Implements [`Word`] for types of one kind: `word!(newtype A, B)` for tuple structs around a
/// word, `word!(flags A, B)` for `bitflags` types, or `word!(enum A { X, Y })`.
#[macro_export]
macro_rules! word {
    (newtype $($ty:ty),+) => {$(
        $crate::word!(@impl $ty, |value| value.0, |word| $crate::Word::from_word(word).map(Self));
    )+};
    (flags $($ty:ty),+) => {$(
        $crate::word!(@impl $ty, |value| value.bits(), |word| $crate::Word::from_word(word).and_then(Self::from_bits));
    )+};
    (enum $ty:ty { $($variant:ident),+ $(,)? }) => {
        $crate::word!(@impl $ty, |value| value as u64, |word| [$(Self::$variant),+].into_iter().find(|v| *v as u64 == word));
    };
    (@impl $ty:ty, |$value:ident| $into:expr, |$word:ident| $from:expr) => {
        impl $crate::Word for $ty {
            #[inline]
            fn into_word(self) -> u64 {
                let $value = self;
                $crate::Word::into_word($into)
            }

            #[inline]
            fn from_word($word: u64) -> Option<Self> {
                $from
            }
        }
    };
}

word!(newtype Frame, Instant, SpaceId, ThreadId);
word!(flags Access);
