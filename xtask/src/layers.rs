//! Checks that core's modules import only from the layers below their own.
//!
//! It reads paths, wherever they stand in the code. It cannot see a call of a method that a higher
//! layer has added to a lower layer's type, so those are left to review.

use std::collections::BTreeSet;
use std::fs;

use proc_macro2::{TokenStream, TokenTree};
use walkdir::WalkDir;

use crate::Result;
use crate::cargo::root;

/// Core's top-level modules, lowest layer first. Those of one layer may not name each other.
const LAYERS: &[&[&str]] = &[
    &["threading"],
    &["values"],
    &["device"],
    &["observe"],
    &["progress"],
    &["diagnostics"],
    &["marker"],
    &["stream"],
    &["completion", "event", "guard"],
    &["backend", "extension", "shutdown", "timeout"],
];

/// The upward imports that are allowed, as a file and the module that it names.
const EXCEPTIONS: &[(&str, &str)] = &[
    // A backend owns its stream table and its poller.
    ("device/attached.rs", "progress"),
    // A device owns its default stream and its pool of streams.
    ("device/attached.rs", "stream"),
    // The public `Observation` has fields of type `&Stream`.
    ("observe/observation.rs", "stream"),
];

/// How many files may stand beside `lib.rs`.
const MAX_LOOSE_FILES: usize = 6;

/// A file's path below `src`, and its text.
type Source = (String, String);

pub(crate) fn check() -> Result {
    let (folder, mut sources) = (root().join("crates/core/src"), Vec::new());
    for entry in WalkDir::new(&folder).sort_by_file_name() {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(&folder)?.to_string_lossy().replace('\\', "/");
            sources.push((name, fs::read_to_string(&path)?));
        }
    }
    let problems = problems(&sources, EXCEPTIONS)?;
    if !problems.is_empty() {
        return Err(format!("core's layers are broken:\n{}", problems.join("\n")).into());
    }
    println!(
        "{} files keep to {} layers, with {} exceptions",
        sources.len(),
        LAYERS.len(),
        EXCEPTIONS.len()
    );
    Ok(())
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn problems(sources: &[Source], exceptions: &[(&str, &str)]) -> Result<Vec<String>> {
    let (mut problems, mut unused) = (Vec::new(), BTreeSet::from_iter(exceptions));
    let layered =
        sources.iter().filter(|(file, _)| file != "lib.rs" && !file.starts_with("loom_tests/"));
    for (file, text) in layered.clone() {
        let path: Vec<&str> =
            file.trim_end_matches(".rs").split('/').filter(|part| *part != "mod").collect();
        let Some(own_layer) = layer_of(path[0]) else {
            problems.push(format!(
                "{file}: `{}` is in no layer; add it to xtask/src/layers.rs",
                path[0]
            ));
            continue;
        };
        let tokens = text.parse().map_err(|error| format!("{file}: {error}"))?;
        for (line, name) in names_from_root(tokens, path.len()) {
            let problem = match layer_of(&name) {
                Some(layer) if layer < own_layer || name == path[0] => continue,
                Some(_) => {
                    format!("`{}` may not import from `{name}`, which is not below it", path[0])
                }
                None => {
                    "import by module path, as in `crate::device::Error`, so that the layer shows"
                        .into()
                }
            };
            match exceptions.iter().find(|it| **it == (file, &name)) {
                Some(exception) => _ = unused.remove(exception),
                None => problems.push(format!("{file}:{line}: {problem}")),
            }
        }
    }
    problems.extend(
        unused
            .iter()
            .map(|(file, name)| format!("{file}: remove its unused exception for `{name}`")),
    );
    let loose = layered.filter(|(file, _)| !file.contains('/')).count();
    if loose > MAX_LOOSE_FILES {
        problems
            .push(format!("{loose} files stand beside lib.rs, and the limit is {MAX_LOOSE_FILES}"));
    }
    Ok(problems)
}

/// What follows `crate::` in each path, with its line. `depth` is the number of `super::` that lead
/// from these tokens to the crate's root, since that is another way to write it.
fn names_from_root(tokens: TokenStream, depth: usize) -> Vec<(usize, String)> {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is = |index: usize, text: &str| {
        tokens
            .get(index)
            .is_some_and(|it| !matches!(it, TokenTree::Group(_)) && it.to_string() == text)
    };
    let is_segment =
        |index: usize, name: &str| is(index, name) && is(index + 1, ":") && is(index + 2, ":");
    let mut names = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let next = match token {
            TokenTree::Group(group) => {
                let is_module = index >= 2 && is(index - 2, "mod");
                names.extend(names_from_root(group.stream(), depth + usize::from(is_module)));
                continue;
            }
            _ if is_segment(index, "crate") => index + 3,
            _ if (0..depth).all(|step| is_segment(index + 3 * step, "super")) => index + 3 * depth,
            _ => continue,
        };
        names.extend(tokens.get(next).map(|name| (name.span().start().line, name.to_string())));
    }
    names
}

#[cfg(test)]
mod tests {
    use super::problems;

    fn check(file: &str, text: &str) -> Vec<String> {
        problems(&[(file.into(), text.into())], &[]).unwrap()
    }

    #[test]
    fn downward_paths_comments_and_strings_pass() {
        let text = r#"
            use crate::device::Error;
            use super::Timeline;
            /// See [`Stream`](crate::Stream).
            pub(crate) fn name() -> &'static str { crate::progress::defer(); "crate::stream" }
            mod tests { use super::super::Version; }"#;
        assert_eq!(check("progress/watch.rs", text), [""; 0]);
    }

    #[test]
    fn every_spelling_of_an_upward_or_sideways_path_fails() {
        for (file, text) in [
            ("device/error.rs", "use crate::stream::Stream;"),
            ("device/error.rs", "fn f() { vec![crate :: stream :: Stream::new()]; }"),
            ("device/error.rs", "macro_rules! m { () => { $crate::stream::Stream } }"),
            ("device/error.rs", "use super::super::stream::Stream;"),
            ("device/mod.rs", "use super::stream::Stream;"),
            ("device/mod.rs", "mod inner { use super::super::stream::Stream; }"),
            ("event.rs", "use crate::guard::DeviceGuard;"),
        ] {
            let found = check(file, text);
            assert!(found.len() == 1 && found[0].contains("is not below it"), "{text}: {found:?}");
        }
    }

    #[test]
    fn a_path_that_hides_its_layer_fails_with_its_line() {
        for text in ["\nuse crate::Stream;", "\nuse crate::{stream::Stream};", "\nuse crate::*;"] {
            assert!(
                check("device/error.rs", text)[0]
                    .starts_with("device/error.rs:2: import by module")
            );
        }
    }

    #[test]
    fn a_module_outside_the_layers_fails() {
        assert!(check("utils.rs", "")[0].contains("is in no layer"));
    }

    #[test]
    fn an_exception_covers_its_own_file_and_must_be_needed() {
        let sources = ["device/a.rs", "device/b.rs"]
            .map(|file| (file.into(), "use crate::stream::S;".into()));
        let found =
            problems(&sources, &[("device/a.rs", "stream"), ("device/a.rs", "marker")]).unwrap();
        assert!(
            found.len() == 2
                && found[0].starts_with("device/b.rs:1")
                && found[1].contains("unused")
        );
    }
}
