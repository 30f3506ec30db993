//! What a guest prints: on the serial console if it has that, and otherwise in the log, under its name.

use alloc::vec::Vec;

use tessera_runtime::log;
use tessera_runtime::native::console;
use tessera_runtime::sync::Mutex;

const MAX_LINE: usize = 200;

pub struct Output {
    pub has_console: bool,
    line: Mutex<Vec<u8>>,
}

impl Output {
    pub fn new(has_console: bool) -> Self {
        Self { has_console, line: Mutex::default() }
    }

    pub fn write(&self, bytes: &[u8]) {
        if self.has_console {
            return console::write(bytes).unwrap_or_default();
        }
        let mut line = self.line.lock();
        for &byte in bytes.iter().filter(|&&byte| byte != b'\r') {
            line.extend((byte != b'\n').then_some(byte));
            if byte == b'\n' || line.len() == MAX_LINE {
                log!("{}", alloc::string::String::from_utf8_lossy(&line));
                line.clear();
            }
        }
    }
}
