//! Spares the objects of a driver that leaves the configuration and comes back.
//!
//! Kbuild compiles an object again once a symbol that it mentions has changed, even if the symbol
//! has since changed back. So the last few configurations are kept, and their times tell which one
//! each object was compiled under.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::kconfig::{self, Values};

const KEPT: usize = 16;

/// Records `config` in `folder` as the one in force, and brings forward the times of the objects in
/// `build` for which nothing has really changed. Kbuild must have taken `config` in already.
pub fn adopt(folder: &Path, build: &Path, config: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut earlier = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let values = kconfig::values(&fs::read_to_string(entry.path())?);
        earlier.push((entry.metadata()?.modified()?, values, entry.path()));
    }
    earlier.sort_by_key(|&(since, ..)| std::cmp::Reverse(since));
    let now = kconfig::values(config);
    if earlier.first().is_some_and(|(_, last, _)| *last == now) {
        return Ok(());
    }
    for (.., path) in earlier.drain(earlier.len().min(KEPT - 1)..) {
        fs::remove_file(path)?;
    }
    let (_, record) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
    fs::write(&record, config)?;
    let since = fs::metadata(record)?.modified()?;

    let mut times = Times { build, known: HashMap::new() };
    for (object, notes) in objects(build)? {
        let Ok(made) = fs::metadata(&object).and_then(|about| about.modified()) else { continue };
        // Make is right about those of the last configuration.
        let Some(index @ 1..) = earlier.iter().position(|&(since, ..)| since < made) else {
            continue;
        };
        if times.is_current(&fs::read_to_string(notes)?, made, &earlier[index].1, &now) {
            File::open(object)?.set_modified(since + std::time::Duration::from_nanos(1))?;
        }
    }
    Ok(())
}

/// Each object, and the file in which Kbuild lists what it was made from.
fn objects(build: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(build)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            found.extend(objects(&entry.path())?);
        } else if let Some(stem) = name.strip_prefix('.').and_then(|it| it.strip_suffix(".o.cmd")) {
            found.push((build.join(format!("{stem}.o")), entry.path()));
        }
    }
    Ok(found)
}

struct Times<'a> {
    build: &'a Path,
    known: HashMap<String, Option<SystemTime>>,
}

impl Times<'_> {
    /// Whether every file in `notes` is older than `made`, and every symbol the same in both.
    fn is_current(&mut self, notes: &str, made: SystemTime, then: &Values, now: &Values) -> bool {
        let source = notes.lines().find(|line| line.starts_with("source_"));
        let Some((_, source)) = source.and_then(|line| line.split_once(" := ")) else {
            return false;
        };
        let listed = notes.lines().skip_while(|line| !line.starts_with("deps_")).skip(1);
        let listed = listed.map_while(|line| Some(line.strip_suffix('\\')?.trim()));
        [source].into_iter().chain(listed).all(|input| {
            if let Some(symbol) = input.strip_prefix("$(wildcard include/config/") {
                let set = |values: &Values| {
                    values.get(symbol.trim_end_matches(')')).filter(|it| *it != "n").cloned()
                };
                return set(then) == set(now);
            }
            let time = || fs::metadata(self.build.join(input)).and_then(|it| it.modified()).ok();
            self.known.entry(input.to_owned()).or_insert_with(time).is_some_and(|it| it < made)
        })
    }
}
