//! Lists each backend with its driver version and devices, or the reason that it has none.

use std::io::{self, Write};
use std::process::ExitCode;

fn list(mut out: impl Write) -> io::Result<()> {
    for report in device_sync::backends() {
        writeln!(out, "{report}")?;
    }
    match device_sync::select("auto") {
        Ok(device) => writeln!(out, "auto selects {device}"),
        Err(why) => writeln!(out, "auto selects nothing: {why}"),
    }
}

fn main() -> ExitCode {
    match list(io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("devices: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
