//! The kernel of a system whose programs use the POSIX library: the core and the carrier.
#![no_std]
#![no_main]

mod linked;

tessera_runtime::serve! {
    CARRIER: tessera_carrier::Carrier => [tessera_interfaces::programs::Carrier];
}
