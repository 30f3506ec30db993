//! The part of QEMU's plugin interface, version 4, that the probe uses. QEMU itself supplies the symbols.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

pub const VERSION: c_int = 4;
pub const READS_REGISTERS: c_int = 1;
pub const ADD: c_int = 0;
pub const AT_LEAST: c_int = 7;

pub type Handle = *mut c_void;
pub type Callback = extern "C" fn(core: c_uint, data: u64);

/// A counter that each core has: a word of a scoreboard.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Counter {
    board: usize,
    offset: usize,
}

/// GLib's `GArray` and `GByteArray`.
#[repr(C)]
struct Array<T> {
    data: *const T,
    len: c_uint,
}

#[repr(C)]
struct RegisterDescription {
    handle: usize,
    name: *const c_char,
    feature: *const c_char,
}

unsafe extern "C" {
    pub safe fn qemu_plugin_register_vcpu_init_cb(id: u64, callback: extern "C" fn(u64, c_uint));
    pub safe fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: u64,
        callback: unsafe extern "C" fn(u64, Handle),
    );
    pub safe fn qemu_plugin_register_atexit_cb(
        id: u64,
        callback: extern "C" fn(u64, u64),
        data: u64,
    );
    pub fn qemu_plugin_tb_vaddr(block: Handle) -> u64;
    pub fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    pub fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Handle,
        callback: Callback,
        flags: c_int,
        data: u64,
    );
    pub fn qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(
        block: Handle,
        operation: c_int,
        counter: Counter,
        value: u64,
    );
    pub fn qemu_plugin_register_vcpu_tb_exec_cond_cb(
        block: Handle,
        callback: Callback,
        flags: c_int,
        condition: c_int,
        counter: Counter,
        value: u64,
        data: u64,
    );
    safe fn qemu_plugin_scoreboard_new(size: usize) -> usize;
    pub safe fn qemu_plugin_u64_sum(counter: Counter) -> u64;
    pub safe fn qemu_plugin_u64_add(counter: Counter, core: c_uint, value: u64);
    fn qemu_plugin_get_registers() -> *const Array<RegisterDescription>;
    fn qemu_plugin_read_register(register: usize, into: *mut Array<u8>) -> c_int;
    fn qemu_plugin_read_memory_vaddr(address: u64, into: *mut Array<u8>, len: usize) -> bool;
    safe fn g_byte_array_new() -> *mut Array<u8>;
    fn g_byte_array_free(array: *mut Array<u8>, with_data: c_int) -> *mut u8;
}

impl Counter {
    pub fn new() -> Self {
        Self { board: qemu_plugin_scoreboard_new(size_of::<u64>()), offset: 0 }
    }
}

/// The bytes that `read` puts in an array, if it succeeds.
fn fill(read: impl FnOnce(*mut Array<u8>) -> bool) -> Option<Vec<u8>> {
    let array = g_byte_array_new();
    // SAFETY: the array is this function's own, and after a success it has data.
    unsafe {
        let bytes = read(array)
            .then(|| (*ptr::slice_from_raw_parts((*array).data, (*array).len as usize)).to_vec());
        g_byte_array_free(array, 1);
        bytes
    }
}

/// The running core's. Like the rest below, it is for a core's callbacks.
#[derive(Clone, Copy)]
pub struct Register(usize);

impl Register {
    /// Whichever of `names` this architecture has.
    pub fn find(names: [&CStr; 2]) -> Option<Self> {
        // SAFETY: QEMU returns an array of descriptions, whose names are strings.
        unsafe {
            let all = &*qemu_plugin_get_registers();
            let all = &*ptr::slice_from_raw_parts(all.data, all.len as usize);
            let found = all.iter().find(|it| names.contains(&CStr::from_ptr(it.name)));
            found.map(|it| Self(it.handle))
        }
    }

    pub fn read(self) -> Option<u64> {
        // SAFETY: the handle is QEMU's.
        let bytes = fill(|array| unsafe { qemu_plugin_read_register(self.0, array) } > 0)?;
        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }
}

/// What the running core has mapped there, whatever its protection.
pub fn memory(address: u64, len: usize) -> Option<Vec<u8>> {
    // SAFETY: QEMU checks the address.
    fill(|array| unsafe { qemu_plugin_read_memory_vaddr(address, array, len) })
}

pub fn words<const N: usize>(address: u64) -> Option<[u64; N]> {
    let bytes = memory(address, N * 8)?;
    Some(std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index])))
}
