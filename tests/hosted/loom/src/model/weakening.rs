//! Showing that a model can fail: it runs again with one of the product's orderings made `Relaxed`.
//!
//! Each run is a process of its own, since the core boots once and a failure leaves it in any state.

use std::collections::BTreeMap;
use std::panic::Location;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::{Mutex, OnceLock};
use std::{env, fs, process, thread};

/// The end of a file's path, and text on the line that has the ordering.
pub type Site = (&'static str, &'static str);

/// In a test's own process: the number of the site to weaken, or anything else for none.
const VARIABLE: &str = "TESSERA_WEAKEN";
const WEAKENED: &str = "an ordering has been weakened";
const FINISHED: &str = "the test has run to its end";

static SITE: OnceLock<Site> = OnceLock::new();

#[track_caller]
pub fn effective(order: Ordering) -> Ordering {
    static KNOWN: Mutex<BTreeMap<&Location, bool>> = Mutex::new(BTreeMap::new());
    let caller = Location::caller();
    let is_here = |(file, _): &&Site| order != Relaxed && caller.file().ends_with(file);
    let Some((_, text)) = SITE.get().filter(is_here).filter(|_| super::is_running()) else {
        return order;
    };
    let is_chosen = *KNOWN.lock().unwrap().entry(caller).or_insert_with(|| {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
        let source = fs::read_to_string(workspace.join(caller.file())).unwrap();
        let is_chosen = source.lines().nth(caller.line() as usize - 1).unwrap().contains(text);
        is_chosen.then(|| eprintln!("{WEAKENED} at {caller}")).is_some()
    });
    if is_chosen { Relaxed } else { order }
}

/// Runs the calling test in a new process. Returns whether it passed, and what it printed.
fn again(weakened: &str) -> (bool, String) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    if !weakened.is_empty() {
        command.env("RUST_BACKTRACE", "0");
    }
    let done = command.env(VARIABLE, weakened).stdin(Stdio::null()).output().unwrap();
    let text = String::from_utf8_lossy(&done.stderr).into_owned();
    (done.status.success() && text.contains(FINISHED), text)
}

/// `test` must pass as it is, and fail without each one of the orderings at `sites`.
pub fn needing(sites: &[Site], test: impl FnOnce()) {
    if let Ok(chosen) = env::var(VARIABLE) {
        chosen.parse().into_iter().for_each(|index: usize| _ = SITE.set(sites[index]));
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            if !super::may_unwind() {
                process::exit(101);
            }
        }));
        test();
        return eprintln!("{FINISHED}");
    }
    let (passed, text) = again("");
    assert!(passed, "{text}");
    print!("{}", text.replace(FINISHED, ""));
    for (index, site) in sites.iter().enumerate() {
        let (passed, text) = again(&index.to_string());
        assert!(text.contains(WEAKENED), "the model reaches no ordering at {site:?}\n{text}");
        assert!(!passed, "the model does not notice the loss of the ordering at {site:?}");
        println!("without {site:?}: {}", text.split("panicked at ").nth(1).unwrap_or(&text).trim());
    }
}
