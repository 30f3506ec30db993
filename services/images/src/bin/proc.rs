//! proc's image.
#![no_std]
#![no_main]

use tessera_interfaces::{
    jobs::Jobs, process_info::ProcessInfo, processes::Processes, signals::Signals,
};

tessera_runtime::image! {
    PROC: tessera_proc::Proc => [Processes, Signals, Jobs, ProcessInfo];
}
