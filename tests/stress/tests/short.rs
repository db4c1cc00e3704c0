//! The stress test, short and seeded. `cargo xtask stress` runs the long form.

use std::process::Command;

#[test]
fn nothing_is_lost_repeated_or_out_of_order() {
    for seed in ["1", "2", "3"] {
        let mut stress = Command::new(env!("CARGO_BIN_EXE_device-sync-stress"));
        let output = stress.args(["--operations", "80000", "--seed", seed]).output().unwrap();
        assert!(output.status.success(), "seed {seed}: {output:?}");
    }
}
