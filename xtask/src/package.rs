//! What a stranger gets: the published crates, used from outside the checkout.

use std::fmt::Write as _;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::cargo::{cargo, root, run};

const PROGRAM: &str = include_str!("../stranger/main.rs");
const GUIDE: &str = include_str!("../../docs/guide.md");

struct Package {
    name: String,
    version: String,
    is_library: bool,
}

fn public_packages() -> Result<Vec<Package>> {
    let metadata: Value =
        serde_json::from_slice(&cargo("metadata --no-deps --format-version 1").output()?.stdout)?;
    let text = |package: &Value, key| package[key].as_str().unwrap_or_default().to_owned();
    let public =
        metadata["packages"].as_array().into_iter().flatten().filter(|it| it["publish"].is_null());
    let package = |it: &Value| Package {
        name: text(it, "name"),
        version: text(it, "version"),
        is_library: it["targets"][0]["kind"][0] == "lib",
    };
    Ok(public.map(package).collect())
}

fn selection(packages: &[Package]) -> String {
    packages.iter().map(|package| format!(" -p {}", package.name)).collect()
}

/// Cargo's options that select the public crates.
pub(crate) fn public_selection() -> Result<String> {
    Ok(selection(&public_packages()?))
}

pub(crate) fn check() -> Result {
    let (packages, outside) = (public_packages()?, tempfile::tempdir()?);
    let (target, outside) = (root().join("target/stranger"), outside.path());
    let mut package = cargo(&format!(
        "package --quiet --locked --allow-dirty --no-verify{}",
        selection(&packages)
    ));
    run(package.env("CARGO_TARGET_DIR", &target))?;

    let mut patches = String::from("[patch.crates-io]\n");
    for Package { name, version, .. } in &packages {
        run(Command::new("tar")
            .arg("-xf")
            .arg(target.join(format!("package/{name}-{version}.crate")))
            .current_dir(outside))?;
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
            fs::read(outside.join(format!("{name}-{version}/{file}")))
                .map_err(|why| format!("{name} lacks {file}: {why}"))?;
        }
        writeln!(patches, "{name} = {{ path = \"../{name}-{version}\" }}")?;
    }
    let program = outside.join("program");
    let build = |source: &str, more: &str, task: &str| -> Result {
        fs::create_dir_all(program.join("src/bin"))?;
        fs::write(program.join("src/bin/guide.rs"), last_example(GUIDE)?)?;
        fs::write(program.join("src/main.rs"), PROGRAM)?;
        fs::write(program.join("Cargo.toml"), manifest(source, more))?;
        // The checkout's versions of other crates, so that only ours are in question.
        fs::copy(root().join("Cargo.lock"), program.join("Cargo.lock"))?;
        // Linking makes cudarc's build script look for a toolkit, though a check links nothing.
        run(cargo(task)
            .current_dir(&program)
            .env("CARGO_TARGET_DIR", &target)
            .env("CUDA_HOME", "/"))
    };

    let released =
        format!("version = \"={}\"", packages.first().map_or("", |package| &package.version));
    let run_both = |source: &str, more: &str| {
        build(source, more, "run --quiet")?;
        build(source, more, "run --quiet --bin guide")
    };
    run_both(&released, &patches)?;
    for (linking, task) in
        [("dynamic-loading", "run --quiet"), ("dynamic-linking", "check --quiet")]
    {
        let cudarc = format!(
            "cudarc = {{ version = \"0.19\", features = [\"cuda-12080\", \"{linking}\"] }}\n"
        );
        build(&released, &(cudarc + &patches), task)?;
    }
    check_programs(&packages, outside, &patches, &target)?;
    run_both(&format!("git = \"file://{}\"", repository(outside)?.display()), "")
}

/// The last block of Rust in a page of the manual.
fn last_example(page: &str) -> Result<&str> {
    let block = page.rsplit_once("```rust\n").and_then(|(_, rest)| rest.split_once("```"));
    Ok(block.ok_or("the guide has no example")?.0)
}

/// A new git repository with the working tree in it, whatever state the checkout's own is in.
fn repository(outside: &Path) -> Result<PathBuf> {
    let folder = outside.join("repository.git");
    run(Command::new("git").args(["init", "--quiet", "--bare"]).arg(&folder))?;
    for task in ["add --all", "-c user.name=xtask -c user.email= commit --quiet --message=tree"] {
        let mut git = Command::new("git");
        run(git
            .env("GIT_DIR", &folder)
            .env("GIT_WORK_TREE", root())
            .current_dir(root())
            .args(task.split(' ')))?;
    }
    Ok(folder)
}

fn manifest(source: &str, more: &str) -> String {
    format!(
        "[package]\nname = \"stranger\"\nedition = \"2024\"\ndefault-run = \"stranger\"\n[dependencies]\n\
         device-sync = {{ {source}, features = [\"opencl\", \"plugin\", \"serde\"] }}\n\
         device-sync-check = {{ {source} }}\ndevice-sync-conformance = {{ {source} }}\n\
         device-sync-sim = {{ {source} }}\n{more}"
    )
}

/// The packages that are programs, which nothing can depend on.
fn check_programs(packages: &[Package], outside: &Path, patches: &str, target: &Path) -> Result {
    for Package { name, version, .. } in packages.iter().filter(|package| !package.is_library) {
        let folder = outside.join(format!("{name}-{version}"));
        fs::write(
            folder.join("Cargo.toml"),
            fs::read_to_string(folder.join("Cargo.toml"))? + patches,
        )?;
        run(cargo("check --quiet").current_dir(&folder).env("CARGO_TARGET_DIR", target))?;
    }
    Ok(())
}

pub(crate) fn semver(revision: &str) -> Result {
    if !cargo("semver-checks --version").output()?.status.success() {
        return Err(
            "this needs cargo-semver-checks: cargo install --locked cargo-semver-checks".into()
        );
    }
    let mut libraries = public_packages()?;
    // A crate that the revision lacks has nothing to break.
    let lock = Command::new("git")
        .args(["show", &format!("{revision}:Cargo.lock")])
        .current_dir(root())
        .output()?;
    if !lock.status.success() {
        return Err(
            format!("cannot read {revision}: {}", String::from_utf8_lossy(&lock.stderr)).into()
        );
    }
    let lock = String::from_utf8(lock.stdout)?;
    libraries.retain(|it| it.is_library && lock.contains(&format!("name = {:?}", it.name)));
    // Whatever the version numbers say, nothing may break. The feature hip-sys needs AMD's header.
    let mut check = cargo(&format!("semver-checks --release-type minor{}", selection(&libraries)));
    run(check.args(["--baseline-rev", revision]).env("HIP_PATH", "/usr"))
}
