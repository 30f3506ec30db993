//! Compares the calls that a case has made with those that the sources declare.

use std::fs;

use anyhow::{Result, ensure};
use tessera_abi::call::Op;

use super::transcript::Transcript;
use super::{Kind, system};
use crate::host;
use crate::linux_abi::{self, Support};
use crate::test::matrix::Target;

/// The native calls that never succeed, because they would end the run or stop a worker for good,
/// or need a device. Any other that does not has no description in the fuzzer.
const ONLY_REFUSED: &[&str] = &[
    "Abort",
    "AwaitFault",
    "Start",
    "Kill",
    "PowerOff",
    "ConsoleRead",
    "ConsoleWrite",
    "ChunkReturn",
    "PortRead",
    "PortWrite",
    // These need a thread of the service's own, and a kernel with lock counters.
    "JoinChannel",
    "BindCore",
    "NoteLock",
    "CountLocks",
    "LockUse",
    // And these one in the secure world.
    "JoinWorlds",
    "SwitchWorld",
];

pub fn check(kind: Kind, target: &Target, transcript: &Transcript) -> Result<()> {
    let count = |name: &str| transcript.calls.get(name).copied().unwrap_or_default();
    let mut missed = Vec::new();
    match kind {
        Kind::Linux | Kind::LinuxOnDisk => {
            let calls = linux_abi::calls(target.board.arch())?.into_iter();
            missed.extend(calls.filter(|it| it.1 != Support::Absent).map(|it| it.0));
            missed.retain(|name| count(name).made == 0);
        }
        Kind::Native(_) => {
            missed.extend((0..=u8::MAX).map_while(Op::from_method).map(|op| format!("{op:?}")));
            missed.retain(|name| {
                count(name).made == 0
                    || count(name).succeeded == 0 && !ONLY_REFUSED.contains(&&**name)
            });
        }
        Kind::Central(_) | Kind::Peripheral(_) => {
            missed.extend(interfaces()?.into_iter().filter(|name| system::is_wanted(kind, name)));
            missed.retain(|name| count(&format!("{name}.unknown")).made == 0);
            missed
                .extend(transcript.calls.iter().filter(|it| it.1.made == 0).map(|it| it.0.clone()));
        }
    }
    ensure!(missed.is_empty(), "the fuzzer does not reach: {}", missed.join(" "));
    Ok(())
}

/// The names of the standard interfaces.
fn interfaces() -> Result<Vec<String>> {
    let (mut names, mut paths) = (Vec::new(), vec![host::workspace().join("ipc/interfaces/src")]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            fs::read_dir(path)?
                .try_for_each(|entry| entry.map(|entry| paths.push(entry.path())))?;
            continue;
        }
        let source = fs::read_to_string(path)?;
        let declared =
            source.lines().filter_map(|line| line.strip_prefix("#[interface(\"")?.split_once('"'));
        names.extend(declared.map(|(name, _)| name.to_owned()));
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interfaces_are_found_in_every_folder() {
        let names = interfaces().unwrap();
        assert!(
            ["files", "sockets", "link-list"].iter().all(|name| names.contains(&name.to_string()))
        );
    }
}
