//! Short paths that are put together from parts.

use core::ffi::CStr;
use core::fmt::{self, Write};
use core::ops::Deref;

use heapless::String;

pub struct Path(String<32>);

impl Path {
    pub fn new(parts: fmt::Arguments) -> Self {
        Self::checked(parts).expect("the launcher's own paths are short")
    }

    pub fn checked(parts: fmt::Arguments) -> Option<Self> {
        let mut text = String::new();
        write!(text, "{parts}\0").ok().map(|()| Self(text))
    }
}

impl Deref for Path {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.0.as_bytes()).unwrap_or_default()
    }
}
