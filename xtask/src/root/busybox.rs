//! Links for BusyBox's applets.

use anyhow::{Context, Result};

use super::{Node, Tree};

/// Links each applet whose name no other program has.
pub fn link_applets(tree: &mut Tree) -> Result<()> {
    let program = tree.read("/usr/bin/busybox")?;
    for applet in applets(&program).context("BusyBox's list of applets was not found")? {
        if tree.entry(format!("/usr/sbin/{applet}")).is_none() {
            tree.supply(format!("/usr/bin/{applet}"), Node::link("busybox"))?;
        }
    }
    Ok(())
}

/// The package has no list of them and the program may be foreign, so they are read from its own
/// sorted table of names.
pub(super) fn applets(program: &[u8]) -> Option<Vec<&str>> {
    let table = &program[memchr::memmem::find(program, b"[\0[[\0")?..];
    let mut names: Vec<&str> = Vec::new();
    for name in table.split(|&byte| byte == 0) {
        let plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"[-_.".contains(byte));
        match str::from_utf8(name) {
            Ok(name) if plain && names.last() < Some(&name) => names.push(name),
            _ => break,
        }
    }
    Some(names)
}
