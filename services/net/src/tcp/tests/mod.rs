//! Two stacks, and what a link can do to them.

mod closing;
mod opening;
mod options;
mod rig;
mod streams;
