//! The contract, on the example plugin, through the command that a vendor runs.

mod build;

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let plugin =
        build::build("threads", format!("{}/example/threads.c", build::PLUGIN).as_ref(), &[]);
    let mut kit = Command::new(env!("CARGO_BIN_EXE_device-sync-plugin-kit"));
    ExitCode::from(u8::from(
        !kit.arg(plugin).args(std::env::args_os().skip(1)).status().unwrap().success(),
    ))
}
