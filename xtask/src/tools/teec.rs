//! Compiling a client of a TEE, for the normal world's Linux.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::cc::{self, Linking};
use crate::board::Arch;
use crate::debian::{Selection, Tree};
use crate::{cache, host};

/// With `libteec`, `tessera-tee.h`, and the headers and libraries of Debian's `packages`.
pub fn compile(sources: &[impl AsRef<Path>], packages: &[&str], flags: &[&str]) -> Result<PathBuf> {
    let names = ["libteec1", "optee-client-dev"].iter().chain(packages).copied();
    let tree = Tree::unpack(&Selection::new(Arch::Aarch64, names).alone().fetch()?)?;
    let (top, triple) = (tree.path().display(), Arch::Aarch64.triple());
    let own = host::workspace().join("services/tee");
    let places = [
        format!("-I{top}/usr/include"),
        format!("-I{top}/usr/include/{triple}"),
        format!("-L{top}/usr/lib/{triple}"),
        format!("-I{}", own.display()),
        // Headers in another folder are not part of an object's key, but flags are.
        format!("-DTESSERA_TEE_H={}", cache::key([fs::read(own.join("tessera-tee.h"))?])),
    ];
    let flags: Vec<_> =
        places.iter().map(|it| &**it).chain(flags.iter().copied()).chain(["-lteec"]).collect();
    cc::compile(Arch::Aarch64, sources, Linking::Dynamic, &flags)
}
