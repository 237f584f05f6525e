//! Drives the real binary over loopback, and the library against models.

mod admin;
mod commands;
mod fleets;
mod layers;
mod lists;
mod policy;
mod proxy;
mod rules;
mod support;
