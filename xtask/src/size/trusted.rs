//! The code that a system's isolation rests on. `docs/security.md` says why each part is among it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tessera_abi::bundle::Grants;

use super::count::{self, Count};
use crate::board::Arch;
use crate::host;
use crate::image::Programs;
use crate::options::SystemOptions;
use crate::system::{Class, Domain, Layout};

/// Each gives power over other domains, or over every application.
const POWERFUL: Grants = Grants::MEMORY
    .union(Grants::DEVICES)
    .union(Grants::SERVICES)
    .union(Grants::THREADS)
    .union(Grants::PAGE_CACHE);

#[derive(Default)]
struct Code {
    /// The folders of the workspace's crates that have any code in it.
    own: BTreeSet<PathBuf>,
    /// The files of other crates that have. Rust's own library is left out.
    others: BTreeSet<PathBuf>,
    bytes: u64,
}

impl Code {
    fn add(&mut self, domain: &Domain, programs: &Programs) -> Result<()> {
        for file in programs.sources(&domain.image)?.into_iter().filter(|file| file.is_file()) {
            if file.components().any(|part| part.as_os_str() == "registry") {
                self.others.insert(file);
            } else if file.starts_with(host::workspace()) {
                let is_crate = |folder: &&Path| folder.join("Cargo.toml").exists();
                self.own.extend(file.ancestors().find(is_crate).map(|folder| folder.join("src")));
            }
        }
        self.bytes += programs.sizes(&domain.image)?.iter().sum::<u64>();
        Ok(())
    }

    fn print(&self, name: &str, arch: Arch) -> Result<()> {
        let total = |paths: &BTreeSet<PathBuf>| {
            paths.iter().map(|it| count::under(it, arch)).sum::<Result<Count>>()
        };
        let (own, others) = (total(&self.own)?, total(&self.others)?);
        println!(
            "{name:<32}{:>8}{:>8}{:>10}{:>8}{:>10}",
            own.lines, own.unsafes, others.lines, others.unsafes, self.bytes
        );
        Ok(())
    }
}

fn is_trusted(id: usize, layout: &Layout) -> bool {
    let domain = &layout.domains[id];
    let mut routes = layout.domains.iter().flat_map(|domain| &domain.routes);
    domain.class == Class::Ic0
        || domain.grants.intersects(POWERFUL)
        || routes.any(|route| route.domain == id && route.interface == "iommu")
}

/// In a total, source that several images share counts once.
pub fn print(options: &SystemOptions, layout: &Layout, programs: &Programs) -> Result<()> {
    let (arch, title) =
        (options.board.arch(), format!("Trusted, {} on {}", layout.name, options.board));
    println!(
        "\n{title:<32}{:>8}{:>8}{:>10}{:>8}{:>10}",
        "lines", "unsafe", "crates'", "unsafe", "bytes"
    );
    let (trusted, rest): (Vec<_>, Vec<_>) =
        (0..layout.domains.len()).partition(|&id| is_trusted(id, layout));
    let in_kernel_mode =
        Vec::from_iter(rest.into_iter().filter(|&id| layout.domains[id].class == Class::Ic1));
    let mut all = Code::default();
    for (ids, total) in [(trusted, "  all"), (in_kernel_mode, "  all, with the rest of IC1")] {
        for domain in ids.iter().map(|&id| &layout.domains[id]) {
            let mut alone = Code::default();
            [&mut alone, &mut all].into_iter().try_for_each(|code| code.add(domain, programs))?;
            alone.print(&domain.name, arch)?;
        }
        if !ids.is_empty() {
            all.print(total, arch)?;
        }
    }
    Ok(())
}
