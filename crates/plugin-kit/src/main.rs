//! Runs device-sync's conformance kit against a plugin file.

use std::process::ExitCode;
use std::{env, path};

use device_sync_conformance::Subject;
use device_sync_plugin::Plugin;

const USAGE: &str =
    "usage: device-sync-plugin-kit FILE [FILTER] [--list] [--exact] [--skip FILTER]";

fn main() -> ExitCode {
    let mut arguments: Vec<_> = env::args_os().collect();
    if arguments.get(1).is_none_or(|file| file.to_string_lossy().starts_with('-')) {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    }
    let file = arguments.remove(1);
    // SAFETY: the user has named this file in order to run it.
    let plugin = match unsafe { Plugin::load(path::absolute(&file).unwrap_or(file.into())) } {
        Ok(plugin) => plugin,
        Err(error) => {
            eprintln!("device-sync-plugin-kit: {error}");
            return ExitCode::FAILURE;
        }
    };
    Subject::new("plugin", plugin).required().main_with(arguments)
}
