//! Building plugins with the system's C compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) const PLUGIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../backends/plugin");

pub(crate) fn build(name: &str, source: &Path, defines: &[&str]) -> PathBuf {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lib{name}.so"));
    let status = Command::new("cc")
        .args("-std=c99 -pedantic -Wall -Wextra -Werror -O1 -shared -fPIC -pthread".split(' '))
        .args([format!("-I{PLUGIN}/include"), format!("-I{PLUGIN}/example")])
        .args(defines.iter().map(|define| format!("-D{define}")))
        .args([source, Path::new("-o"), &library])
        .status();
    assert!(status.expect("a C compiler").success());
    library
}
