//! Breaks a line where Python's `textwrap` does.

use std::collections::VecDeque;

use super::strings::{is_space, is_word_character};

pub struct Wrapping {
    /// The width must be above zero.
    pub width: usize,
    pub breaks_long_words: bool,
    pub breaks_on_hyphens: bool,
}

impl Wrapping {
    pub fn lines(&self, text: &str) -> Vec<String> {
        let chars: Vec<char> = text.chars().collect();
        let mut chunks = self.chunks(&chars);
        let is_blank = |chunk: &mut &[char]| chunk.iter().copied().all(is_space);
        let mut lines = Vec::new();
        while !chunks.is_empty() {
            chunks.pop_front_if(|chunk| !lines.is_empty() && is_blank(chunk));
            let mut line = self.take_line(&mut chunks);
            line.pop_if(is_blank);
            if !line.is_empty() {
                lines.push(line.concat().into_iter().collect());
            }
        }
        lines
    }

    fn take_line<'a>(&self, chunks: &mut VecDeque<&'a [char]>) -> Vec<&'a [char]> {
        let mut line = Vec::new();
        let mut room = self.width;
        while let Some(chunk) = chunks.pop_front_if(|chunk| chunk.len() <= room) {
            room -= chunk.len();
            line.push(chunk);
        }
        let Some(long) = chunks.front_mut().filter(|chunk| chunk.len() > self.width) else { return line };
        if self.breaks_long_words {
            let (start, rest) = long.split_at(self.place_to_break(&long[..room]));
            line.push(start);
            *long = rest;
        } else if line.is_empty() {
            line.extend(chunks.pop_front());
        }
        line
    }

    /// `fitting` is as much of a long word as the line has room for.
    fn place_to_break(&self, fitting: &[char]) -> usize {
        if self.breaks_on_hyphens
            && let Some(hyphen) = fitting.iter().rposition(|char| *char == '-')
            && fitting[..hyphen].iter().any(|char| *char != '-')
        {
            return hyphen + 1;
        }
        fitting.len()
    }

    /// Splits a text into runs of spaces, and words or their parts.
    fn chunks<'a>(&self, text: &'a [char]) -> VecDeque<&'a [char]> {
        let is_gap = |position: usize| text[position].is_ascii_whitespace();
        let mut chunks = VecDeque::new();
        let mut start = 0;
        for end in 1..=text.len() {
            let ends_run = end == text.len() || is_gap(end) != is_gap(start);
            let may_split_word = self.breaks_on_hyphens && !is_gap(start);
            if ends_run || (may_split_word && ends_part(text, start, end)) {
                chunks.push_back(&text[start..end]);
                start = end;
            }
        }
        chunks
    }
}

/// Whether a word may be broken before `end`: after a hyphen between letters, or on either side of a dash.
fn ends_part(text: &[char], start: usize, end: usize) -> bool {
    if starts_dash(text, start) {
        return text[end] != '-';
    }
    let at = |offset: isize| end.checked_add_signed(offset).and_then(|position| text.get(position)).copied();
    let is_letter = |offset| at(offset).is_some_and(|char| is_word_character(char) && !char.is_ascii_digit());
    let is_hyphen = |offset| at(offset) == Some('-');
    let follows_letters = is_letter(-2) && (is_letter(-3) || is_hyphen(-3) && is_letter(-4));
    let precedes_letters = is_letter(0) && (is_letter(1) || is_hyphen(1) && is_letter(2));
    let follows_inner_hyphen = end - start > 1 && is_hyphen(-1) && follows_letters && precedes_letters;
    follows_inner_hyphen || starts_dash(text, end)
}

/// A dash is two or more hyphens between words.
fn starts_dash(text: &[char], position: usize) -> bool {
    let (before, rest) = text.split_at(position);
    if !before.last().is_some_and(|char| is_word_character(*char) || "!\"'&.,?".contains(*char)) {
        return false;
    }
    let hyphens = rest.iter().take_while(|char| **char == '-').count();
    hyphens >= 2 && rest.get(hyphens).is_some_and(|char| is_word_character(*char))
}
