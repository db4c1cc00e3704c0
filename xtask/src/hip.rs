//! Evidence about the HIP backend that needs no AMD GPU.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::Result;
use crate::cargo::{cargo, root, run};

/// NVIDIA's own packages of the CUDA 13 headers and static runtime.
const WHEELS: &str = "nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 \
                      nvidia-cuda-profiler-api==13.0.85 nvidia-cuda-cccl==13.0.85";

/// Loads AMD's real runtime by both routes, and checks our declarations against its header and hip-sys.
pub(crate) fn check_runtime() -> Result {
    let prefix = env::var_os("ROCM_PATH").unwrap_or("/usr".into());
    let both = "--locked -p device-sync-hip --lib --test real_runtime";
    for task in [
        format!("test {both} -- --include-ignored"),
        format!("test {both} --features hip-sys -- --include-ignored"),
        "clippy --locked -p device-sync -p device-sync-hip --all-targets --features hip-sys -- -D warnings".into(),
    ] {
        run(cargo(&task).env("HIP_PATH", &prefix))?;
    }
    Ok(())
}

/// Builds `dir/libamdhip64.so.5` from AMD's HIP-on-NVIDIA header.
pub(crate) fn build_layer(dir: &Path) -> Result {
    let (sources, work) = (root().join("xtask/hip-on-nvidia"), root().join("target/hip-on-nvidia"));
    fs::create_dir_all(dir).and(fs::create_dir_all(&work))?;
    let tool = |line: &str| {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(&work);
        command
    };
    if !Path::new("/usr/include/hip/nvidia_detail").is_dir() {
        return Err("AMD's header is missing; install Debian 12's libamdhip64-dev".into());
    }
    run(&mut tool(&format!("python3 -m pip install -q --no-deps --upgrade --target . {WHEELS}")))?;
    let compile =
        "g++ -O2 -fPIC -w -D__HIP_PLATFORM_NVIDIA__ -isystem nvidia/cu13/include -c -o layer.o";
    run(tool(compile).arg(sources.join("layer.cpp")))?;

    // Something to link the driver's calls against. The real libcuda.so.1 is found at run time.
    let undefined =
        String::from_utf8(tool("nm -u --format=just-symbols layer.o").output()?.stdout)?;
    let driver_calls =
        undefined.lines().filter(|name| name.starts_with("cu") && !name.starts_with("cuda"));
    fs::write(
        work.join("driver.c"),
        driver_calls.map(|name| format!("void {name}(void) {{}}\n")).collect::<String>(),
    )?;
    run(&mut tool("gcc -shared -fPIC driver.c -Wl,-soname,libcuda.so.1 -o libcuda.so"))?;

    let library = dir.canonicalize()?.join("libamdhip64.so.5");
    let link = "g++ -shared -s layer.o nvidia/cu13/lib/libcudart_static.a -L. -lcuda -ldl -lpthread -lrt \
                -Wl,-z,defs,-soname,libamdhip64.so.5 -Xlinker --version-script -Xlinker";
    run(tool(link).args([
        sources.join("exports.map").as_os_str(),
        OsStr::new("-o"),
        library.as_os_str(),
    ]))?;
    println!("built {}", library.display());
    Ok(())
}
