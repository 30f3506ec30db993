//! The sealer's image.
#![no_std]
#![no_main]

tessera_trusted::application!(tessera_tee_images::Sealer);
