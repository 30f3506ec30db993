//! The kernel of a system that has only native domains: the core alone.
#![no_std]
#![no_main]

mod linked;

struct Nothing;

impl tessera_runtime::Service for Nothing {
    const NAME: &'static str = "core";

    fn new() -> Self {
        Self
    }
}

tessera_runtime::serve! {
    NOTHING: Nothing;
}
