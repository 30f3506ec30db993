//! Discovery and naming, on made-up machines.
