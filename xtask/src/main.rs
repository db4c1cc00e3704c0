//! The project's own commands: `cargo xtask --help`.

mod bench_run;
mod bundle;
mod cargo;
mod ci;
mod cuda_async;
mod figures;
mod hip;
mod layers;
mod package;
mod pictures;
mod rebuilt_std;
mod recipes;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the benchmark; it takes --json FILE, --c10 FILE, --cuda-async FILE and a filter
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Draw the benchmark's chart from the file that its --json wrote
    Chart { json: PathBuf, svg: PathBuf },
    /// Rewrite the tables between PAGE's two `figures` comments from the file that --json wrote
    Figures { json: PathBuf, page: PathBuf },
    /// Build the benchmark's cuda-async peer into DIR, where a bundle's run.sh finds it; needs libclang and CUDA 13's headers
    CudaAsync { dir: PathBuf },
    /// Draw a stretch of a trace from `pipeline --trace`
    Timeline { json: PathBuf, svg: PathBuf },
    /// Package the public crates, and use them from outside the checkout
    Package,
    /// Check that no public API has broken since the git revision REV
    Semver { rev: String },
    /// Check formatting, lints, docs and feature sets
    Check,
    /// Check that the folders of core import only from the layers below them
    Layers,
    /// Type-check the public crates for Windows and macOS; needs rust-src
    Cross,
    /// Run the CPU kit and the stress test under ThreadSanitizer; needs rust-src
    Tsan,
    /// Put the GPU tests, examples and benchmark in DIR with a run.sh, for a machine without Rust
    GpuBundle { dir: PathBuf },
    /// Load AMD's runtime by both routes and check our declarations; needs its library and header
    Hip,
    /// Build AMD's HIP-on-NVIDIA layer into DIR, where a bundle's run.sh finds it; needs g++ and pip
    HipOnNvidia { dir: PathBuf },
    /// Type-check the code of docs/neighbours.md, or one recipe of it; candle's needs nvcc
    Recipes { only: Option<String> },
    /// Check the concurrent protocols of core, the CPU backend and the data crate with loom
    Loom,
    /// Run 10 million mixed operations on 16 threads, and check that memory stays flat
    Stress,
    /// Run the conformance kit on the CPU backend again and again, to find flakes
    Soak {
        #[arg(default_value_t = 200)]
        times: u32,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench { options } => {
            cargo::run(cargo::cargo("run --release -p device-sync-bench --").args(options))
        }
        Task::Chart { json, svg } => pictures::chart(&json, &svg),
        Task::Figures { json, page } => figures::write(&json, &page),
        Task::CudaAsync { dir } => cuda_async::build_peer(&dir),
        Task::Timeline { json, svg } => pictures::timeline(&json, &svg),
        Task::Package => package::check(),
        Task::Semver { rev } => package::semver(&rev),
        Task::Check => ci::check(),
        Task::Layers => layers::check(),
        Task::Cross => rebuilt_std::check_other_systems(),
        Task::Tsan => rebuilt_std::tsan(),
        Task::GpuBundle { dir } => bundle::write(&dir),
        Task::Hip => hip::check_runtime(),
        Task::HipOnNvidia { dir } => hip::build_layer(&dir),
        Task::Recipes { only } => recipes::check(only.as_deref()),
        Task::Loom => ci::loom(),
        Task::Stress => ci::stress(),
        Task::Soak { times } => ci::soak(times),
    };
    if let Err(error) = &outcome {
        eprintln!("xtask: {error}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
