//! Feature flags: which are supported, and what e2fsprogs calls the others.

pub mod compat {
    pub const HAS_JOURNAL: u32 = 0x4;
    pub const EXT_ATTR: u32 = 0x8;
    pub const DIR_INDEX: u32 = 0x20;
    pub const SPARSE_SUPER2: u32 = 0x200;
    pub const ORPHAN_FILE: u32 = 0x1000;
}

pub mod incompat {
    pub const FILETYPE: u32 = 0x2;
    pub const NEEDS_RECOVERY: u32 = 0x4;
    pub const META_BG: u32 = 0x10;
    pub const EXTENT: u32 = 0x40;
    pub const WIDE: u32 = 0x80;
    pub const FLEX_BG: u32 = 0x200;
    pub const CSUM_SEED: u32 = 0x2000;
    pub const LARGE_DIR: u32 = 0x4000;

    pub(super) const SUPPORTED: u32 =
        FILETYPE | NEEDS_RECOVERY | META_BG | EXTENT | WIDE | FLEX_BG | CSUM_SEED | LARGE_DIR;
}

pub mod ro_compat {
    pub const SPARSE_SUPER: u32 = 0x1;
    pub const LARGE_FILE: u32 = 0x2;
    pub const HUGE_FILE: u32 = 0x8;
    pub const UNINIT_BG: u32 = 0x10;
    pub const DIR_NLINK: u32 = 0x20;
    pub const EXTRA_ISIZE: u32 = 0x40;
    pub const BIGALLOC: u32 = 0x200;
    pub const METADATA_CSUM: u32 = 0x400;
    pub const ORPHAN_PRESENT: u32 = 0x10000;

    pub(super) const SUPPORTED: u32 = SPARSE_SUPER
        | LARGE_FILE
        | HUGE_FILE
        | UNINIT_BG
        | DIR_NLINK
        | EXTRA_ISIZE
        | METADATA_CSUM
        | ORPHAN_PRESENT;
}

/// The message for the lowest bit of `$flags`, if one is set. Bits that e2fsprogs has no name for
/// follow the semicolon, and are called what it calls them.
macro_rules! first_named {
    ($flags:expr, $letter:literal, $($bit:literal $name:literal)*; $($other:literal)*) => {
        match $flags.trailing_zeros() {
            $($bit => Some(concat!("unsupported feature: ", $name)),)*
            $($other => Some(concat!("unsupported feature: FEATURE_", $letter, $other)),)*
            _ => None,
        }
    };
}

/// Why a volume with these incompatible features cannot be mounted.
pub fn obstacle_to_reading(flags: u32) -> Option<&'static str> {
    first_named!(flags & !incompat::SUPPORTED, "I",
        0 "compression" 3 "journal_dev" 8 "mmp" 10 "ea_inode" 12 "dirdata" 15 "inline_data"
        16 "encrypt" 17 "casefold";
        5 11 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
}

/// Why a volume with these read-only-compatible features cannot be written.
pub fn obstacle_to_writing(flags: u32) -> Option<&'static str> {
    first_named!(flags & !ro_compat::SUPPORTED, "R",
        8 "quota" 9 "bigalloc" 11 "replica" 12 "read-only" 13 "project" 14 "shared_blocks"
        15 "verity";
        2 7 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
}
