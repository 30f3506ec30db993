//! init's image.
#![no_std]
#![no_main]

tessera_runtime::image! {
    INIT: tessera_init::Init;
}
