//! fs's image.
#![no_std]
#![no_main]

use tessera_interfaces::{files::Files, hardware::Nodes, page_cache::Pager};

tessera_runtime::image! {
    FS: tessera_fs::Fs => [Files, Pager, Nodes];
}
