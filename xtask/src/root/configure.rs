//! What Debian's installer and the install scripts of common packages would have set up.

use std::path::Path;

use anyhow::Result;

use super::{Kind, Node, Root, Tree};
use crate::board::Arch;
use crate::debian::Selection;

const FOLDERS: [(&str, u32); 15] = [
    ("/dev", 0o755),
    ("/etc", 0o755),
    ("/home", 0o755),
    ("/mnt", 0o755),
    ("/opt", 0o755),
    ("/proc", 0o555),
    ("/root", 0o700),
    ("/run/lock", 0o1777),
    ("/sys", 0o555),
    ("/tmp", 0o1777),
    ("/usr/local/bin", 0o755),
    ("/var/cache", 0o755),
    ("/var/lib", 0o755),
    ("/var/log", 0o755),
    ("/var/tmp", 0o1777),
];

const FILES: [(&str, &str); 4] = [
    ("/etc/hostname", "localhost\n"),
    ("/etc/hosts", "127.0.0.1\tlocalhost\n::1\t\tlocalhost ip6-localhost ip6-loopback\n"),
    ("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n"),
    (
        "/etc/nsswitch.conf",
        "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nnetworks: files\n\
         protocols: files\nservices: files\n",
    ),
];

/// A name in `/usr/bin`, and the programs there that may provide it, best first.
const ALTERNATIVES: [(&str, &[&str]); 13] = [
    ("awk", &["gawk", "mawk", "original-awk"]),
    ("nawk", &["gawk", "mawk"]),
    ("c++", &["g++", "clang++"]),
    ("cc", &["gcc", "clang"]),
    ("editor", &["nano", "vim.basic", "vim.tiny"]),
    ("lua", &["lua5.4", "lua5.3", "lua5.1"]),
    ("nc", &["nc.openbsd", "nc.traditional"]),
    ("netcat", &["nc.openbsd", "nc.traditional"]),
    ("pager", &["less", "more"]),
    ("sh", &["dash", "bash"]),
    ("vi", &["vim.basic", "vim.tiny"]),
    ("vim", &["vim.basic"]),
    ("which", &["which.debianutils"]),
];

/// A package, the system user that it adds, and the folders that it makes for that user.
const USERS: [(&str, &str, &[&str]); 4] = [
    ("openssh-server", "sshd", &[]),
    ("redis-tools", "redis", &["/var/lib/redis", "/var/log/redis"]),
    ("memcached", "memcache", &[]),
    ("postgresql-common", "postgres", &["/var/lib/postgresql", "/run/postgresql"]),
];

/// If the first path exists, the second becomes a copy of it.
const DEFAULTS: [(&str, &str); 4] = [
    ("/usr/share/openssh/sshd_config", "/etc/ssh/sshd_config"),
    ("/etc/nginx/sites-available/default", "/etc/nginx/sites-enabled/default"),
    ("/usr/share/nginx/html/index.html", "/var/www/html/index.nginx-debian.html"),
    ("/usr/share/base-files/profile", "/etc/profile"),
];

/// The files that `pam-auth-update` would write, and the kind of check in each.
const PAM_STACKS: [(&str, &str); 5] = [
    ("account", "account"),
    ("auth", "auth"),
    ("password", "password"),
    ("session", "session"),
    ("session-noninteractive", "session"),
];

/// The folders of an empty root with a merged `/usr`.
pub fn skeleton(tree: &mut Tree) -> Result<()> {
    for (path, permissions) in FOLDERS {
        tree.insert(path, Node::new(Kind::Folder, permissions))?;
    }
    for name in ["bin", "sbin", "lib", "lib64"] {
        tree.insert(format!("/usr/{name}"), Node::new(Kind::Folder, 0o755))?;
        tree.insert(name, Node::link(format!("usr/{name}")))?;
    }
    tree.insert("/var/run", Node::link("/run"))?;
    tree.insert("/var/lock", Node::link("/run/lock"))?;
    tree.insert("/etc/mtab", Node::link("../proc/self/mounts"))
}

/// Supplies what is missing, and keeps whatever the root already has.
pub fn packages(root: &mut Root, arch: Arch) -> Result<()> {
    users(root, arch)?;
    let tree = &mut root.tree;
    for (path, text) in FILES {
        tree.supply(path, Node::file(text, 0o644))?;
    }
    for (from, to) in DEFAULTS {
        if tree.get(from).is_some() {
            tree.supply(to, Node::file(tree.read(from)?, 0o644))?;
        }
    }
    if tree.get("/usr/sbin/sshd").is_some() {
        tree.supply("/run/sshd", Node::new(Kind::Folder, 0o755))?;
    }
    if tree.get("/etc/pam.d/other").is_some() {
        for (name, kind) in PAM_STACKS {
            let stack = Node::file(format!("{kind} required pam_unix.so\n"), 0o644);
            tree.supply(format!("/etc/pam.d/common-{name}"), stack)?;
        }
    }
    let authorities = tree.below("/usr/share/ca-certificates/mozilla");
    if !authorities.is_empty() {
        let bundle: Vec<_> =
            authorities.iter().map(|path| tree.read(path)).collect::<Result<_>>()?;
        tree.supply("/etc/ssl/certs/ca-certificates.crt", Node::file(bundle.concat(), 0o644))?;
    }
    alternatives(tree, arch)
}

fn users(root: &mut Root, arch: Arch) -> Result<()> {
    let mut masters = Root::default();
    masters.install(Selection::new(arch, ["base-passwd"]).alone())?;
    root.packages.retain(|package| !masters.packages.contains(package));
    root.packages.extend(masters.packages);
    let tree = &mut root.tree;
    for name in ["passwd", "group"] {
        let master = masters.tree.read(format!("/usr/share/base-passwd/{name}.master"))?;
        let mut master = String::from_utf8(master)?;
        // Nobody can log in with a shell that is not there.
        if tree.get("/bin/bash").is_none() {
            master = master.replace(":/bin/bash\n", ":/bin/sh\n");
        }
        tree.supply(format!("/etc/{name}"), Node::file(master, 0o644))?;
    }

    for (package, user, folders) in USERS {
        if !root.packages.iter().any(|installed| installed.name == package) {
            continue;
        }
        let text = |path| tree.read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (passwd, group) = (text("/etc/passwd")?, text("/etc/group")?);
        let taken = |field, value: &str| {
            passwd
                .lines()
                .chain(group.lines())
                .any(|line| line.split(':').nth(field) == Some(value))
        };
        // Debian Policy 9.2.2 gives system users this range.
        let Some(id) = (100..1000).find(|id: &u32| !taken(2, &id.to_string()) && !taken(0, user))
        else {
            continue;
        };
        let home = folders.first().unwrap_or(&"/nonexistent");
        let passwd =
            format!("{}\n{user}:*:{id}:{id}::{home}:/usr/sbin/nologin\n", passwd.trim_end());
        tree.insert("/etc/passwd", Node::file(passwd, 0o644))?;
        tree.insert(
            "/etc/group",
            Node::file(format!("{}\n{user}:*:{id}:\n", group.trim_end()), 0o644),
        )?;
        for folder in folders {
            tree.insert(folder, Node { uid: id, gid: id, ..Node::new(Kind::Folder, 0o750) })?;
        }
    }
    Ok(())
}

fn alternatives(tree: &mut Tree, arch: Arch) -> Result<()> {
    let programs = Path::new("/usr/bin");
    for (name, providers) in ALTERNATIVES {
        if let Some(provider) = providers.iter().find(|p| tree.get(programs.join(p)).is_some()) {
            tree.supply(programs.join(name), Node::link(provider))?;
        }
    }
    // These packages offer everything in a folder of their own.
    let libraries = Path::new("/usr/lib").join(arch.triple());
    let mut offers = Vec::new();
    for path in tree.below("/usr/lib/jvm") {
        if path.parent().is_some_and(|folder| folder.ends_with("bin")) {
            offers.push((programs, path));
        }
    }
    for folder in ["openblas-pthread", "blas", "lapack"] {
        offers
            .extend(tree.below(libraries.join(folder)).into_iter().map(|path| (&*libraries, path)));
    }
    for (folder, path) in offers {
        tree.supply(folder.join(path.file_name().unwrap_or_default()), Node::link(&path))?;
    }
    Ok(())
}
