//! A URL-blocklist filtering forward proxy. Each module depends only on those above it.

pub mod os;

pub mod canonical;

pub mod rules;

pub mod filter;

pub mod index;

pub mod config;

pub mod lists;

pub mod policy;

pub mod tls;

pub mod observe;

pub mod live;

pub mod proxy;

pub mod admin;

pub mod cli;
