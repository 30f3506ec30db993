//! The interfaces that proc serves: each method copies, locks and hands over to its subject.

mod callers;
mod control_groups;
mod debugging;
mod handles;
mod jobs;
mod process_info;
mod processes;
mod signals;
mod timers;
