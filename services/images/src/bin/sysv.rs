//! sysv's image.
#![no_std]
#![no_main]

use tessera_interfaces::{message_queues::MessageQueues, sysv::SystemV};

tessera_runtime::image! {
    SYSV: tessera_sysv::Sysv => [SystemV, MessageQueues];
}
