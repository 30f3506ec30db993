//! The options of `mount`.

use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::inode::Attributes;

/// Parses `name=value` pairs into the fields `known`, each with its name and radix.
pub fn parse(options: &[u8], known: &mut [(&str, u32, &mut Option<u32>)]) -> Result<()> {
    let options = str::from_utf8(options).map_err(|_| Errno::EINVAL)?;
    for option in options.split(',').filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').ok_or(Errno::EINVAL)?;
        let (_, radix, field) = known.iter_mut().find(|it| it.0 == name).ok_or(Errno::EINVAL)?;
        **field = Some(u32::from_str_radix(value, *radix).map_err(|_| Errno::EINVAL)?);
    }
    Ok(())
}

/// The options `mode`, `uid` and `gid`.
#[derive(Default)]
pub struct Ownership {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Ownership {
    pub fn fields(&mut self) -> [(&'static str, u32, &mut Option<u32>); 3] {
        [("mode", 8, &mut self.mode), ("uid", 10, &mut self.uid), ("gid", 10, &mut self.gid)]
    }

    pub fn apply(&self, default: Attributes) -> Attributes {
        Attributes {
            permissions: self.mode.map_or(default.permissions, |mode| mode & 0o7777),
            uid: self.uid.unwrap_or(default.uid),
            gid: self.gid.unwrap_or(default.gid),
            ..default
        }
    }
}
