//! What a trusted application is written against. It implements [`Application`], and its binary says
//! `tessera_trusted::application!(TheType)`. One instance serves every session, one operation at a time.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod parameters;
#[doc(hidden)]
pub mod serve;
pub mod storage;

pub use parameters::Parameters;
pub use tessera_interfaces::trusted::{Client, Code};
pub use tessera_runtime::log;

pub type Result<T> = core::result::Result<T, Code>;

pub trait Application: Default + Send + 'static {
    /// Dropping it closes it.
    type Session: Send;

    fn open(&mut self, client: &Client, parameters: &mut Parameters<'_>) -> Result<Self::Session>;

    fn invoke(
        &mut self,
        session: &mut Self::Session,
        command: u32,
        parameters: &mut Parameters<'_>,
    ) -> Result<()>;
}

/// Makes the binary the image of an [`Application`].
#[macro_export]
macro_rules! application {
    ($application:ty) => {
        $crate::serve::image! {
            APPLICATION: $crate::serve::Served<$application> => [$crate::serve::TrustedApplication];
        }
    };
}
