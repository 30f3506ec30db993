//! The names and numbers of what containers export.

use alloc::vec::Vec;
use alloc::{format, vec};

use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;
use tessera_interfaces::hardware::{Export, Label, Role};
use tessera_runtime::Errno;

const MAX_EXPORTS: usize = 256;
/// As Linux's `dev_t` has them.
const MAX_MINOR: u32 = 1 << 20;

#[derive(Default)]
pub struct Exports(Vec<(Role, Export)>);

/// The `nth` name of a pattern, if it has so many.
fn name(pattern: &[u8], nth: u32) -> Option<Label> {
    let mut name = Vec::new();
    for &byte in pattern {
        name.extend(match byte {
            b'#' => format!("{nth}").into_bytes(),
            b'?' => vec![(b'a'..=b'z').nth(nth as usize)?],
            _ => vec![byte],
        });
    }
    // One NUL byte always follows.
    let mut label = Label::default();
    label.split_last_mut()?.1.get_mut(..name.len())?.copy_from_slice(&name);
    Some(label)
}

impl Exports {
    fn position(&self, role: Role, wanted: &Export) -> Option<usize> {
        self.0.iter().position(|(its_role, it)| {
            (*its_role, it.domain, it.index) == (role, wanted.domain, wanted.index)
        })
    }

    /// Links have their own names, and disks and character devices their own numbers.
    fn clashes(&self, role: Role, new: &Export) -> bool {
        self.0.iter().any(|&(its_role, old)| {
            let numbers_meet = old.number.major == new.number.major
                && old.number.minor < new.number.minor + new.minors
                && new.number.minor < old.number.minor + old.minors;
            (its_role == Role::Link) == (role == Role::Link) && old.name == new.name
                || its_role == role && role != Role::Link && numbers_meet
        })
    }

    /// Gives it the first name and number that are free, or those that it has. Returns whether they are new.
    pub fn add(&mut self, role: Role, wanted: &Export) -> Result<(Export, bool)> {
        if let Some(index) = self.position(role, wanted) {
            return Ok((self.0[index].1, false));
        }
        let pattern = wanted.name.split(|&byte| byte == 0).next().unwrap_or_default();
        let is_plain = |part: &[u8]| {
            part.first().is_some_and(u8::is_ascii_alphanumeric)
                && part.iter().all(|byte| byte.is_ascii_alphanumeric() || b"#?-_.".contains(byte))
        };
        let minors = wanted.minors.max(1);
        if !pattern.split(|&byte| byte == b'/').all(is_plain) || minors > MAX_MINOR {
            return Err(Errno::EINVAL);
        }
        if self.0.len() == MAX_EXPORTS {
            return Err(Errno::ENOSPC);
        }
        let candidate = |nth: u32| {
            let minor =
                wanted.number.minor.checked_add(nth * minors).filter(|&it| it < MAX_MINOR)?;
            let number = DeviceNumber { minor, ..wanted.number };
            Some(Export {
                name: name(pattern, nth)?,
                number,
                minors,
                mode: wanted.mode & 0o777,
                ..*wanted
            })
        };
        let mut candidates = (0..MAX_EXPORTS as u32).map_while(candidate);
        let named = candidates.find(|it| !self.clashes(role, it)).ok_or(Errno::EEXIST)?;
        self.0.push((role, named));
        Ok((named, true))
    }

    pub fn remove(&mut self, role: Role, export: &Export) {
        self.position(role, export).map(|index| self.0.remove(index));
    }

    pub fn link(&self, nth: u32) -> Option<Export> {
        self.0.iter().filter(|(role, _)| *role == Role::Link).nth(nth as usize).map(|link| link.1)
    }
}
