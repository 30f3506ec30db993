//! The options of an ext4 mount. One that asks for what is not done is refused.

use linux_raw_sys::general::{MS_DIRSYNC, MS_SYNCHRONOUS};
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use crate::generated::Text;

const USUAL_COMMIT: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// Every change is on the disk when its call returns.
    pub sync: bool,
    /// Likewise for changes of names.
    pub dirsync: bool,
    /// The seconds for which a change may wait to be committed.
    pub commit: u32,
    /// A file is written before it replaces another.
    pub write_before_rename: bool,
    /// The journal is replayed only in memory.
    pub no_recovery: bool,
}

impl Default for Options {
    fn default() -> Self {
        let (sync, dirsync, no_recovery) = Default::default();
        Self { sync, dirsync, commit: USUAL_COMMIT, write_before_rename: true, no_recovery }
    }
}

impl Options {
    /// These with a call's `MS_*` flags and text.
    pub fn with(mut self, flags: u32, text: &[u8]) -> Result<Self> {
        self.sync = flags & MS_SYNCHRONOUS != 0;
        self.dirsync |= flags & MS_DIRSYNC != 0;
        for option in str::from_utf8(text).map_err(|_| Errno::EINVAL)?.split(',') {
            match option.split_once('=').unwrap_or((option, "")) {
                ("commit", seconds) => match seconds.parse().map_err(|_| Errno::EINVAL)? {
                    0 => self.commit = USUAL_COMMIT,
                    seconds => self.commit = seconds,
                },
                ("sync", "") => self.sync = true,
                ("async", "") => self.sync = false,
                ("dirsync", "") => self.dirsync = true,
                ("auto_da_alloc", "" | "1") => self.write_before_rename = true,
                ("noauto_da_alloc", "") | ("auto_da_alloc", "0") => {
                    self.write_before_rename = false
                }
                ("noload" | "norecovery", "") => self.no_recovery = true,
                // These ask for what is so anyway, or for no more than that.
                ("errors", "remount-ro")
                | ("data", "ordered" | "writeback")
                | ("barrier", "" | "0" | "1")
                | ("" | "nobarrier" | "delalloc" | "user_xattr" | "noacl" | "nodiscard", "")
                | ("block_validity" | "nogrpid" | "noquota" | "noinit_itable" | "lazytime", "") => {
                }
                _ => {
                    tessera_runtime::log!("ext4: unsupported option: {option}");
                    return Err(Errno::EINVAL);
                }
            }
        }
        Ok(self)
    }

    pub fn show(&self, text: &mut Text) -> Result<()> {
        let shown = [
            (self.sync, "sync"),
            (self.dirsync, "dirsync"),
            (self.no_recovery, "norecovery"),
            (!self.write_before_rename, "noauto_da_alloc"),
            (true, "errors=remount-ro"),
        ];
        shown.iter().filter(|it| it.0).try_for_each(|(_, name)| write!(text, ",{name}"))?;
        if self.commit == USUAL_COMMIT { Ok(()) } else { write!(text, ",commit={}", self.commit) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remount_keeps_the_options_that_it_does_not_name() {
        let first = Options::default().with(MS_SYNCHRONOUS, b"commit=30,noauto_da_alloc").unwrap();
        let second = first.with(0, b"barrier=1").unwrap();
        assert_eq!(second, Options { sync: false, ..first });
        assert_eq!(second.with(0, b"commit=0,auto_da_alloc"), Ok(Options::default()));
    }

    #[test]
    fn a_promise_that_would_not_be_kept_is_refused() {
        for option in ["data=journal", "errors=panic", "acl", "usrquota", "discard", "commit=-1"] {
            assert_eq!(Options::default().with(0, option.as_bytes()), Err(Errno::EINVAL));
        }
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn options_are_refused_or_shown_in_a_form_that_means_the_same() {
        let samples = ["sync,commit=30,noauto_da_alloc", "dirsync,noload,data=ordered,barrier=1"];
        tessera_mutator::fuzz(1000, |mutator| {
            let text = mutator.rough_text(&samples);
            let Ok(options) = Options::default().with(0, &text) else { return false };
            let mut shown = Text::default();
            options.show(&mut shown).unwrap();
            assert_eq!(Options::default().with(0, &shown.0), Ok(options));
            true
        });
    }
}
