//! The image of a virtual machine's monitor.
#![no_std]
#![no_main]

tessera_runtime::image! {
    VMM: tessera_vmm::Vmm;
}
