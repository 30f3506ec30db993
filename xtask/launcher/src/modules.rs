//! Loads the modules that xtask has put in the root. There are none on Tessera.

use linux_raw_sys::errno::ENOENT;
use linux_raw_sys::general::O_RDONLY;
use tessera_launch_protocol::MODULE_PREFIX;

use crate::path::Path;
use crate::sys::{self, Errno, Fd};

pub fn load() -> sys::Result<()> {
    for index in 0.. {
        let path = Path::new(format_args!("{MODULE_PREFIX}{index}"));
        match Fd::open(&path, O_RDONLY) {
            Err(Errno(ENOENT)) => break,
            module => module?.load_module()?,
        }
        sys::unlink(&path, 0)?;
    }
    Ok(())
}
