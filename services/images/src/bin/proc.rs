//! proc's image.
#![no_std]
#![no_main]

use tessera_interfaces::{clocks::Clocks, clocks::HardwareClock, sysv::Callers, timers::Timers};
use tessera_interfaces::{
    control_groups::ControlGroups, debugging::Debugging, jobs::Jobs, memory::Victims,
    process_handles::ProcessHandles, process_info::ProcessInfo, processes::Processes,
    signals::Signals,
};

tessera_runtime::image! {
    PROC: tessera_proc::Proc => [Processes, ProcessHandles, Debugging, Signals, Jobs, ProcessInfo, ControlGroups, Victims, Timers, Clocks, Callers, HardwareClock];
}
