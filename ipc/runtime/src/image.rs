//! Linking services into an image.

use tessera_abi::Errno;

pub use crate::arch::attach;
pub use crate::peer::register;

/// A service. Callers' threads run its handlers at the same time, so they take `&self`.
pub trait Service: Sync + Sized + 'static {
    const NAME: &'static str;

    /// Builds the service. It must call no other.
    fn new() -> Self;

    /// Takes up what its last life left, before any call reaches it. It must call no coalesced partner.
    fn restore(&mut self) {}

    /// Runs once everything in the image is built. It may call services that started earlier.
    fn start(&'static self) -> Result<(), Errno> {
        Ok(())
    }
}

pub fn build<S: Service>() -> S {
    let mut service = S::new();
    service.restore();
    service
}

pub fn panicked(info: &core::panic::PanicInfo) -> ! {
    crate::log!("{info}");
    crate::native::abort()
}

/// Defines `extern "C" fn dispatch(&Message) -> Reply` for the services listed, each under a name of
/// its own and with the interfaces that it serves. They start in that order.
#[macro_export]
macro_rules! serve {
    ($($name:ident: $service:ty $(=> [$($interface:path),* $(,)?])?;)+) => {
        $crate::serve!(@channels false; $($name: $service $(=> [$($interface),*])?;)+);
    };
    (@channels $channels:literal; $($name:ident: $service:ty $(=> [$($interface:path),* $(,)?])?;)+) => {
        // SAFETY: the name is the runtime's own, and it declares the same type.
        #[unsafe(no_mangle)]
        static TESSERA_HAS_CHANNELS: bool = $channels;

        $(static $name: $crate::sync::Once<$service> = $crate::sync::Once::new();)+

        extern "C" fn dispatch(message: &$crate::rpc::Message) -> $crate::rpc::Reply {
            #[cold]
            #[inline(never)]
            fn lifecycle(message: &$crate::rpc::Message) -> $crate::rpc::Reply {
                use $crate::Service;
                $crate::rpc::reply(|| match (message.header.interface(), message.header.method()) {
                    ($crate::abi::call::LIFECYCLE, $crate::abi::call::START) => {
                        $crate::image::attach();
                        $(
                            let _server = $name.get_or_init($crate::image::build::<$service>);
                            $($($crate::image::register::<dyn $interface>(<$service>::NAME, _server);)*)?
                        )+
                        $($name.get_or_init($crate::image::build::<$service>).start()?;)+
                        Ok(())
                    }
                    ($crate::abi::call::LIFECYCLE, $crate::abi::call::CHANNEL) if $channels => {
                        $($($(
                            if message.words[1] == <dyn $interface as $crate::rpc::Interface>::ID.into()
                                && let Some(server) = $name.get()
                            {
                                return $crate::channel::accept(message, move |message| {
                                    <dyn $interface as $crate::rpc::Dispatch<$service>>::dispatch(server, message)
                                });
                            }
                        )*)?)+
                        Err($crate::Errno::EIO)
                    }
                    ($crate::abi::call::LIFECYCLE, _) => $crate::thread::run_spawned(message.words[0]),
                    // An interface that the image lacks, or a call before it has started.
                    _ => Err($crate::Errno::EIO),
                })
            }

            $($($(
                if message.header.interface() == <dyn $interface as $crate::rpc::Interface>::ID
                    && let Some(server) = $name.get()
                {
                    return <dyn $interface as $crate::rpc::Dispatch<$service>>::dispatch(server, message);
                }
            )*)?)+
            lifecycle(message)
        }
    };
}

/// Makes the binary an image of the services listed, which are coalesced if there are several:
///
/// ```text
/// tessera_runtime::image! {
///     MEM: Mem => [Memory, Faults, Frames];
///     FS: Fs => [Files, Pager];
/// }
/// ```
#[macro_export]
macro_rules! image {
    ($($services:tt)+) => {
        $crate::serve!(@channels true; $($services)+);
        $crate::entry!(dispatch);
        $crate::memcpy!();

        #[global_allocator]
        static HEAP: $crate::heap::Heap = $crate::heap::Heap::new();

        #[panic_handler]
        fn panic(info: &::core::panic::PanicInfo) -> ! {
            $crate::image::panicked(info)
        }
    };
}
