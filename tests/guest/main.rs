//! Tests on a real node in a QEMU guest: systemd, containerd, runc, and the stock kubelet or our agent.
//! `scripts/test --guest` builds the guest and runs these tests, which `cargo test` lists as ignored.
//!
//! A boot is dear, so each test is a story of several steps.

#![cfg(test)]
#![allow(clippy::disallowed_methods, reason = "real components run in real time")]

mod agent;
mod blind;
mod guard;
mod healthy;
mod leaks;
mod multiplying;
mod node;
mod provoked;
