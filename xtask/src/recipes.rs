//! The recipes for other libraries: the manual shows the very code that is compiled.

use std::{env, fs};

use crate::Result;
use crate::cargo::{cargo, root, run};

/// Each is a feature and a module of tests/recipes, and a listing of the page, in this order.
const RECIPES: [&str; 2] = ["candle", "ort"];

/// Checks the recipe called `only`, or else all of them.
pub(crate) fn check(only: Option<&str>) -> Result {
    compare_listings()?;
    let manifest = "--manifest-path tests/recipes/Cargo.toml";
    run(&mut cargo(&format!("fmt {manifest} --check")))?;
    let features = only.map_or(RECIPES.join(","), String::from);
    // The lock file pins the neighbours. It is not `--locked`, since our own dependencies change.
    let mut clippy = cargo(&format!(
        "clippy {manifest} --target-dir target/recipes --no-default-features \
         --features={features} -- -D warnings"
    ));
    // candle compiles its kernels even for a check, and otherwise asks a GPU which kind to make.
    if env::var_os("CUDA_COMPUTE_CAP").is_none() {
        clippy.env("CUDA_COMPUTE_CAP", "90");
    }
    run(&mut clippy)
}

fn compare_listings() -> Result {
    let page = fs::read_to_string(root().join("docs/neighbours.md"))?;
    let mut listings = page.split("```rust\n").skip(1).map(|rest| rest.split("```").next());
    for recipe in RECIPES {
        let file = format!("tests/recipes/src/{recipe}.rs");
        if listings.next().flatten() != Some(&fs::read_to_string(root().join(&file))?) {
            return Err(format!("docs/neighbours.md must show {file} word for word").into());
        }
    }
    match listings.next() {
        Some(_) => Err("docs/neighbours.md has a listing that tests/recipes lacks".into()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_page_shows_the_code_that_is_compiled() {
        super::compare_listings().unwrap();
    }
}
