//! A system file's daemons, as the launcher takes them: with their users looked up in the root.

use std::ffi::CString;

use anyhow::{Context, Result, ensure};
use tessera_launch_protocol as protocol;

use super::launcher::{environment, terminated};
use crate::root::{Node, Tree};
use crate::system::{Daemon, Startup};

struct Account {
    /// The user, its group, and its further groups.
    ids: Vec<u32>,
    variables: Vec<String>,
}

/// The fields of each line of a file such as `/etc/passwd`.
fn records(root: &Tree, path: &str) -> Vec<Vec<String>> {
    let text = String::from_utf8_lossy(&root.read(path).unwrap_or_default()).into_owned();
    text.lines().map(|line| line.split(':').map(str::to_owned).collect()).collect()
}

/// `user` is a name, or `UID:GID`.
fn account(root: &Tree, user: Option<&str>) -> Result<Account> {
    let Some(user) = user else { return Ok(Account { ids: vec![0, 0], variables: Vec::new() }) };
    let id = |text: &str| text.parse().ok().filter(|&id: &u32| id != u32::MAX);
    if let Some((Some(user), Some(group))) = user.split_once(':').map(|it| (id(it.0), id(it.1))) {
        return Ok(Account { ids: vec![user, group], variables: vec!["HOME=/".into()] });
    }
    let find = |fields: Vec<String>| match &fields[..] {
        [name, _, uid, gid, _, home, ..] if name == user => {
            Some((id(uid)?, id(gid)?, home.clone()))
        }
        _ => None,
    };
    let (uid, gid, home) =
        (records(root, "/etc/passwd").into_iter().find_map(find)).with_context(|| {
            format!("the root's /etc/passwd has no user `{user}`; give one that it has, or UID:GID")
        })?;
    let further = records(root, "/etc/group").into_iter().filter_map(|fields| match &fields[..] {
        [_, _, gid, members] if members.split(',').any(|it| it == user) => id(gid),
        _ => None,
    });
    let variables = vec![format!("HOME={home}"), format!("USER={user}"), format!("LOGNAME={user}")];
    Ok(Account { ids: [uid, gid].into_iter().chain(further).collect(), variables })
}

fn encode_one(root: &Tree, name: &str, daemon: &Daemon) -> Result<Vec<u8>> {
    let Account { ids, mut variables } = account(root, daemon.user.as_deref())?;
    variables.extend(daemon.environment.iter().map(|(name, value)| format!("{name}={value}")));
    let (variables, program) =
        (environment(&variables, protocol::Streams::Pipes), &daemon.command[0]);
    // One on `--disk` is not there yet.
    let is_missing =
        program.starts_with('/') && !program.starts_with("/data/") && root.get(program).is_none();
    ensure!(!is_missing, "the root has no {program}");
    let encoded = protocol::Daemon {
        respawn: daemon.respawn(),
        name,
        ids: &Vec::from_iter(ids.into_iter().flat_map(u32::to_le_bytes)),
        folder: &CString::new(daemon.folder.as_deref().unwrap_or("/"))?,
        arguments: &terminated(daemon.command.iter().map(|it| it.as_bytes())),
        environment: &terminated(variables.iter().map(|it| it.as_bytes())),
    };
    Ok(encoded.encode().collect())
}

pub fn encode(root: &Tree, startup: &Startup) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for (name, table) in &startup.daemons {
        let encoded = encode_one(root, name, &table.value);
        bytes.extend(encoded.with_context(|| format!("{}: the daemon {name}", table.origin))?);
    }
    Ok(bytes)
}

/// Writes `/etc/resolv.conf`, if the system file names any servers.
pub fn name_servers(root: &mut Tree, startup: &Startup) -> Result<()> {
    let servers = startup.network.values().flat_map(|it| &it.value.name_servers);
    let text = String::from_iter(servers.map(|it| format!("nameserver {it}\n")));
    if text.is_empty() { Ok(()) } else { root.insert("/etc/resolv.conf", Node::file(text, 0o644)) }
}
