//! These work on small made-up trees, and never fetch or compile Linux.

mod configuration;
mod copies;
mod pristine;

use std::fs;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

fn write(top: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        let path = top.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

fn tree(files: &[(&str, &str)]) -> TempDir {
    let top = tempfile::tempdir().unwrap();
    write(top.path(), files);
    top
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, expected: &str) {
    let message = format!("{:#}", result.err().expect("it should fail"));
    assert!(message.contains(expected), "`{expected}` is not in: {message}");
}
