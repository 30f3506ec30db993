//! One boot that runs Debian's LMbench, for table 5 of HongMeng's paper: `tests/bench/lmbench.sh`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::measure::{self, Cost};
use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::host;
use crate::options::{Addition, Contents, Kernel, Options, SystemOptions};
use crate::tools::cc::{self, Linking};

const TIME_LIMIT: Duration = Duration::from_secs(1800);

/// Each row's name, and its words for the script. `lat_clone` is not LMbench's, so it is not here.
pub const ROWS: [(&str, &str); 25] = [
    ("lat_unix", "latency lat_unix"),
    ("lat_tcp/16", "fast served 0 latency lat_tcp -m 16"),
    ("lat_tcp/16k", "fast served 0 latency lat_tcp -m 16384"),
    ("lat_tcp/1k-same-core", "fast served 0 latency lat_tcp -m 1024"),
    ("lat_tcp/1k-cross-core", "fast served 1 latency lat_tcp -m 1024"),
    ("lat_udp/16", "fast served 0 latency lat_udp -m 16"),
    ("lat_udp/16k", "fast served 0 latency lat_udp -m 16384"),
    ("lat_udp/1k-same-core", "fast served 0 latency lat_udp -m 1024"),
    ("lat_udp/1k-cross-core", "fast served 1 latency lat_udp -m 1024"),
    // It adds 7.5 seconds to the warm-up that it is given.
    ("bw_tcp", "fast served 0 bandwidth bw_tcp -m 10M -W-7480000"),
    ("bw_unix", "fast bandwidth bw_unix"),
    ("bw_mem/bcopy", "bandwidth bw_mem 32m bcopy"),
    ("bw_mem/frd", "bandwidth bw_mem 64m frd"),
    ("bw_mem/fcp", "bandwidth bw_mem 32m fcp"),
    ("bw_mem/fwr", "bandwidth bw_mem 64m fwr"),
    ("bw_file_rd", "bandwidth bw_file_rd 64m io_only file"),
    ("bw_mmap_rd", "bandwidth bw_mmap_rd 64m mmap_only file"),
    ("lat_mmap", "latency lat_mmap 64m file"),
    ("lat_pagefault", "latency lat_pagefault file"),
    ("lat_ctx", "latency lat_ctx -s 16 8"),
    ("bw_pipe", "fast bandwidth bw_pipe"),
    ("lat_pipe", "fast latency lat_pipe"),
    ("lat_proc/exec", "latency lat_proc exec"),
    ("lat_proc/fork", "latency lat_proc fork"),
    ("lat_proc/shell", "latency lat_proc shell"),
];

/// Puts the programs that `rows` name in `/usr/bin`, with `script`. Their package depends on a compiler, and
/// they only on two libraries.
pub fn install(contents: &mut Contents, arch: Arch, script: &str, rows: &[&str]) -> Result<()> {
    let folder = Tree::unpack(&Selection::new(arch, ["lmbench"]).alone().fetch()?)?
        .path()
        .join("usr/lib/lmbench/bin");
    // Where they lie differs between architectures.
    let folder = Some(folder.join(arch.triple())).filter(|it| it.is_dir()).unwrap_or(folder);
    let words = rows.iter().flat_map(|row| row.split(' '));
    let named = words.filter(|word| word.starts_with("lat_") || word.starts_with("bw_"));
    let programs = named.chain(["hello"]).map(|name| folder.join(name));
    let files = programs.chain([host::workspace().join("tests/bench").join(script)]);
    contents.add.extend(files.map(|host| Addition { host, guest: "/usr/bin".into() }));
    contents.packages.extend(["libc6", "libtirpc3"].map(str::to_owned));
    Ok(())
}

/// A row's wall time is that of its whole run.
pub fn boot(
    kernel: Kernel,
    system: SystemOptions,
    cores: usize,
    rows: &[&str],
) -> Result<Vec<Cost>> {
    let (arch, mut options) = (system.board.arch(), Options { system, ..Options::default() });
    install(&mut options.contents, arch, "lmbench.sh", rows)?;
    let source = host::workspace().join("tests/bench/fast-clock.c");
    let host =
        cc::compile(arch, &[source], Linking::Dynamic, &["-shared", "-fPIC", "-Wall", "-Werror"])?;
    options.contents.add.push(Addition { host, guest: "/usr/bin/fast-clock.so".into() });
    let words = ["sh", "/usr/bin/lmbench.sh", &measure::settling(kernel).to_string(), "echo 1"]
        .map(Into::into);
    options.command = words.into_iter().chain(rows.iter().map(Into::into)).collect();
    let machine = &mut options.machine;
    (machine.kernel, machine.icount, machine.smp, machine.timeout) =
        (kernel, true, cores, Some(TIME_LIMIT));

    let (status, lines) = measure::transcribe(&options)?;
    let unfinished = rows.get(lines.len().saturating_sub(1)).unwrap_or(&"the end");
    ensure!(
        status == 0 && lines.len() == rows.len() + 1,
        "{kernel:?} ended with status {status} in `{unfinished}`"
    );
    let cost = |([(started, _), (ended, line)], row): (&[(Duration, String); 2], &&str)| {
        let figure = line.parse().ok().filter(|it: &f64| it.is_normal());
        let instructions =
            figure.with_context(|| format!("`{row}` gave `{line}` on {kernel:?}"))?;
        Ok(Cost::plain(instructions, *ended - *started))
    };
    lines.array_windows().zip(rows).map(cost).collect()
}
