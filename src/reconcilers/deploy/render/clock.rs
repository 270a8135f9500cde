//! Helm's clock cannot be set. To learn whether a chart depends on it, a copy is made to read another time.

use std::{
    fs,
    io::{self, Read},
    path::Path,
    sync::LazyLock,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use regex::bytes::{Captures, NoExpand, Regex};

/// This expression gives a time 400 days, 13 hours, 31 minutes and 29 seconds ago, so every part of the date differs.
/// It has no quotes or colons, since it may land inside a text of YAML, JSON or Go.
const EARLIER: &str = "(dateModify (duration (toString -34608689)) now)";
/// Helm's own limit for an unpacked chart.
const MAX_UNPACKED_BYTES: u64 = 100 << 20;
const MAX_NESTING: usize = 8;
const QUOTED: &str = r#"\\.|"(?:[^"\\\n]|\\.)*"|`[^`]*`"#;

/// Rewrites every file below `folder`, since `tpl` can make a template of any file or value.
pub fn turn_back(folder: &Path) -> io::Result<()> {
    let mut room = MAX_UNPACKED_BYTES;
    for entry in walkdir::WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let content = fs::read(entry.path())?;
            let changed = in_file(entry.path(), &content, &mut room, 0);
            if changed != content {
                fs::write(entry.path(), changed)?;
            }
        }
    }
    Ok(())
}

/// Undoes the change in text that the chart only passes on, such as a template for another program.
pub fn restored(output: &[u8]) -> Vec<u8> {
    static CHANGED: LazyLock<Regex> = LazyLock::new(|| pattern(&regex::escape(EARLIER)));
    CHANGED.replace_all(output, NoExpand(b"now")).into_owned()
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?s-u){text}")).expect("the pattern is a constant")
}

fn in_file(path: &Path, content: &[u8], room: &mut u64, nesting: usize) -> Vec<u8> {
    if path.extension().is_some_and(|extension| extension == "tgz") {
        // Helm has just rendered the chart, so an archive that cannot be read is none of its subcharts.
        return in_archive(content, room, nesting).unwrap_or_else(|_| content.into());
    }
    in_text(content)
}

fn in_archive(packed: &[u8], room: &mut u64, nesting: usize) -> io::Result<Vec<u8>> {
    if nesting == MAX_NESTING {
        return Ok(packed.into());
    }
    let mut unpacked = Vec::new();
    let read = GzDecoder::new(packed).take(*room).read_to_end(&mut unpacked);
    *room -= unpacked.len() as u64;
    read?;

    let mut repacked = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for entry in tar::Archive::new(&unpacked[..]).entries()? {
        let mut entry = entry?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let path = entry.path()?.into_owned();
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        let content = in_file(&path, &content, room, nesting + 1);
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        repacked.append_data(&mut header, path, &content[..])?;
    }
    repacked.into_inner()?.finish()
}

fn in_text(text: &[u8]) -> Vec<u8> {
    /// A comment that never ends takes the rest of the text, so that no later comment searches the rest again.
    const COMMENT: &str = r"\{\{-?\s*/\*.*?(?:\*/|\z)";
    static ACTION: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{COMMENT}|\{{\{{(?:{QUOTED}|.)*?\}}\}}")));
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"now\b|ago\b"));
    if !WORD.is_match(text) {
        return text.into();
    }
    ACTION.replace_all(text, |action: &Captures<'_>| in_action(&action[0])).into_owned()
}

fn in_action(action: &[u8]) -> Vec<u8> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"{QUOTED}|[.$]?\w+")));
    let changed = TOKEN.replace_all(action, |token: &Captures<'_>| match &token[0] {
        b"now" => EARLIER.into(),
        // Any function of one value can stand in for `ago`, as long as it gives other text.
        b"ago" => b"kindOf".into(),
        // Quoted text may be a template for `tpl`.
        [quote @ (b'"' | b'`'), inner @ .., _] => [&[*quote], &in_text(inner)[..], &[*quote]].concat(),
        other => other.to_vec(),
    });
    changed.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_function_is_changed_and_the_change_can_be_undone() {
        for (source, expected) in [
            (r#"now {{ now | date "now" }} now"#, r#"now {{ THEN | date "now" }} now"#),
            ("{{ $now := now.UTC }}{{ .now }}{{ known }}", "{{ $now := THEN.UTC }}{{ .now }}{{ known }}"),
            (r#"{{- date "}}" (now) -}}"#, r#"{{- date "}}" (THEN) -}}"#),
            (r#"{{ tpl "a {{ now }}" . }}"#, r#"{{ tpl "a {{ THEN }}" . }}"#),
            (r#"{"a": "{{ date \"2006\" now }}", "b": "now"}"#, r#"{"a": "{{ date \"2006\" THEN }}", "b": "now"}"#),
        ] {
            let changed = in_text(source.as_bytes());
            assert_eq!(String::from_utf8_lossy(&changed), expected.replace("THEN", EARLIER));
            assert_eq!(restored(&changed), source.as_bytes());
        }
    }
}
