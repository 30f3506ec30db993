//! Who owns an open file. Here it is the [`OpenFile`] itself; in the POSIX library it is not.

use tessera_interfaces::files::FileId;

use crate::FILES;
use crate::file::OpenFile;

#[inline(always)]
pub fn take(_: &OpenFile) {}

#[inline(always)]
pub fn close(file: FileId) {
    let _ = FILES.close(file);
}
