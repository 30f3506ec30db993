//! proc's image.
#![no_std]
#![no_main]

use tessera_interfaces::{
    jobs::Jobs, process_handles::ProcessHandles, process_info::ProcessInfo, processes::Processes,
    signals::Signals,
};

tessera_runtime::image! {
    PROC: tessera_proc::Proc => [Processes, ProcessHandles, Signals, Jobs, ProcessInfo];
}
