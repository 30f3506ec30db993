//! One program for all of these, since linking takes longer than most of them.

mod models;
mod properties;
mod validation;
