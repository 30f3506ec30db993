//! The core beside a model of it, through sequences of calls that proptest makes and shrinks.

mod capabilities;
mod mappings;
mod settings;
