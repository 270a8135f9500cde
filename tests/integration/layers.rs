//! Imports point one way: up the table of modules in `docs/architecture.md`.

use std::{collections::HashMap, fs, path::Path};

use regex::Regex;

/// The first name of each path in `crate::…`, within braces too.
fn imported(code: &str) -> Vec<&str> {
    let word = |text| Regex::new(r"^\s*(\w+)").unwrap().captures(text).map(|found| found.get(1).unwrap().as_str());
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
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
    assert_eq!(imported("use crate::{a::{b, c}, d::e};\ncrate::f::g(h, i)"), ["a", "d", "f"]);
    let table =
        include_str!("../../docs/architecture.md").split("## Modules").nth(1).unwrap().split("\n## ").next().unwrap();
    let rows = table.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
    let row_of: HashMap<&str, usize> = rows
        .enumerate()
        .flat_map(|(row, names)| names.split('`').skip(1).step_by(2).map(move |name| (name, row)))
        .collect();

    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in walkdir::WalkDir::new(&source).into_iter().flatten().filter(|file| file.file_type().is_file()) {
        let path = file.path().strip_prefix(&source).unwrap().to_str().unwrap();
        if path == "main.rs" || path == "testing.rs" || path.ends_with("tests.rs") {
            continue;
        }
        let (text, own) = (fs::read_to_string(file.path()).unwrap(), path.split(['/', '.']).next().unwrap());
        for other in imported(text.split("#[cfg(test)]\nmod tests {").next().unwrap()) {
            assert!(other == own || row_of[other] < row_of[own], "{path} imports {other}");
        }
    }
}
