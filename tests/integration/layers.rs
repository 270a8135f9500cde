//! Imports point one way: up the table of modules in `docs/architecture.md`, and never in a circle within a folder.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    path::Path,
};

use regex::Regex;

/// What the table's order would allow, and the design does not.
const FORBIDDEN: [(&str, &str); 8] = [
    ("clients", "catalog"),
    ("k8s", "catalog"),
    ("k8s", "bus"),
    ("appdata", "bus"),
    ("framework", "bus"),
    ("framework", "status"),
    ("reconcilers", "bus"),
    ("reconcilers", "status"),
];

/// Each file below `src/` without its tests, by its path without `.rs`.
fn sources() -> BTreeMap<String, String> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&top).into_iter().flatten().filter(|file| file.file_type().is_file());
    let read = |file: walkdir::DirEntry| {
        let path = file.path().strip_prefix(&top).unwrap().to_str().unwrap().strip_suffix(".rs")?.to_owned();
        let code =
            fs::read_to_string(file.path()).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        (path != "main" && path != "testing" && !path.ends_with("tests")).then_some((path, code))
    };
    files.filter_map(read).collect()
}

/// The first name of each path that follows `root`, within braces too.
fn imported<'a>(code: &'a str, root: &str) -> Vec<&'a str> {
    let word = |text: &'a str| {
        text.trim_start()
            .split(|char: char| !char.is_alphanumeric() && char != '_')
            .next()
            .filter(|word| !word.is_empty())
    };
    let mut names = Vec::new();
    for rest in code.split(root).skip(1) {
        names.extend(word(rest));
        let mut depth = 0;
        for (position, char) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(char == '{') - i32::from(char == '}');
            match (depth, char) {
                (0, _) => break,
                (1, '{' | ',') => names.extend(word(&rest[position + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn a_module_imports_only_from_the_rows_above_its_own() {
    assert_eq!(imported("use crate::{a::{b, c}, d::e};\ncrate::f::g(h, i)", "crate::"), ["a", "d", "f"]);
    let table =
        include_str!("../../docs/architecture.md").split("## Modules").nth(1).unwrap().split("\n## ").next().unwrap();
    let rows = table.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
    let row_of: HashMap<&str, usize> = rows
        .enumerate()
        .flat_map(|(row, names)| names.split('`').skip(1).step_by(2).map(move |name| (name, row)))
        .collect();

    for (path, code) in sources() {
        let own = path.split('/').next().unwrap();
        for other in imported(&code, "crate::") {
            assert!(
                other == own || row_of[other] < row_of[own] && !FORBIDDEN.contains(&(own, other)),
                "{path} imports {other}"
            );
        }
        if own == "reconcilers" {
            for other in imported(&code, "reconcilers::") {
                assert_eq!(Some(other), path.split('/').nth(1), "{path} imports another reconciler");
            }
        }
    }
}

#[test]
fn the_files_of_a_folder_import_each_other_in_no_circle() {
    let (sources, exports) = (sources(), Regex::new(r"(?m)^(?:pub )?use (\w+)::([^;]+);").unwrap());
    let mut needs = BTreeMap::<String, BTreeSet<String>>::new();
    for (path, code) in &sources {
        let Some((folder, _)) = path.trim_end_matches("/mod").rsplit_once('/') else { continue };
        // A name may come through the folder's `mod.rs`.
        let home = |name: &str| {
            let mut uses = exports.captures_iter(sources.get(&format!("{folder}/mod")).map_or("", String::as_str));
            let found = uses.find(|found| {
                found[2].split(|char: char| !char.is_alphanumeric() && char != '_').any(|word| word == name)
            });
            format!("{folder}/{}", found.map_or(name, |found| found.get(1).unwrap().as_str()))
        };
        needs.insert(path.trim_end_matches("/mod").into(), imported(code, "super::").into_iter().map(home).collect());
    }
    while let Some(free) = needs
        .iter()
        .find(|(_, needed)| needed.iter().all(|other| !needs.contains_key(other)))
        .map(|(file, _)| file.clone())
    {
        needs.remove(&free);
    }
    while let Some(unneeded) = needs.keys().find(|file| needs.values().all(|needed| !needed.contains(*file))).cloned() {
        needs.remove(&unneeded);
    }
    assert!(needs.is_empty(), "these import each other: {needs:#?}");
}

#[test]
fn only_apply_gets_the_right_to_write_and_only_one_file_sends_writes() {
    for (words, home) in [("Permit::for_apply", "framework/steps"), ("kube.send(", "k8s/write")] {
        let users: Vec<_> =
            sources().into_iter().filter(|(_, code)| code.contains(words)).map(|(path, _)| path).collect();
        assert_eq!(users, [home]);
    }
}

#[test]
fn every_finding_code_is_given_somewhere_and_named_by_a_test() {
    let (top, sources) = (Path::new(env!("CARGO_MANIFEST_DIR")), sources());
    let mut tests = String::new();
    for file in
        ["src", "tests/integration"].into_iter().flat_map(|folder| walkdir::WalkDir::new(top.join(folder))).flatten()
    {
        let text = fs::read_to_string(file.path()).unwrap_or_default();
        let is_all_tests = file.path().starts_with(top.join("tests")) || file.file_name() == "tests.rs";
        tests += if is_all_tests {
            &text
        } else {
            text.split_once("#[cfg(test)]\nmod tests {").map_or("", |(_, tests)| tests)
        };
    }
    let words: BTreeSet<&str> = tests.split(|char: char| !char.is_alphanumeric() && char != '-').collect();
    let definition = Regex::new(r#"(\w+) = \w+\("([\w-]+)"\)"#).unwrap();
    let is_given = |constant: &str| sources.values().any(|code| code.contains(&format!("Code::{constant}")));
    let codes = definition.captures_iter(&sources["model/codes"]);
    let neglected: Vec<_> =
        codes.filter(|code| !is_given(&code[1]) || !words.contains(&code[2])).map(|code| code[2].to_owned()).collect();
    assert_eq!(neglected, [""; 0]);
}
