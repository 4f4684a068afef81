//! Compiles the preloaded library, which the crate embeds: Cargo gives a package no way to depend on a cdylib.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=src/ledger.rs");
    let variable = |name| env::var(name).expect("Cargo sets it");
    let status = Command::new(variable("RUSTC"))
        .args(["preload/lib.rs", "--edition=2024", "--crate-type=cdylib", "--crate-name=preload"])
        .args(["-O", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(["--target", &variable("TARGET"), "--out-dir", &variable("OUT_DIR")])
        .status();
    assert!(status.expect("rustc can be started").success(), "the preloaded library does not compile");
}
