//! Jinja2's filters for text.

use minijinja::{Value, value::Tuple};

use super::{
    arguments::{self, bind},
    format, pprint,
    strings::{self, head, is_space, is_word_character, length, lines},
    values::{Filter, Outcome, invalid, marked_like, text},
    wrap::Wrapping,
};

pub const FILTERS: &[(&str, Filter)] = &[
    ("capitalize", |value, arguments| by_method(value, "capitalize", arguments)),
    ("center", center),
    ("format", printf),
    ("indent", indent),
    ("lower", |value, arguments| by_method(value, "lower", arguments)),
    ("pprint", |value, arguments| arguments::none(arguments).map(|()| pprint::pretty(value).into())),
    ("replace", replace),
    ("string", string),
    ("title", title),
    ("trim", |value, arguments| by_method(value, "strip", arguments)),
    ("truncate", truncate),
    ("upper", |value, arguments| by_method(value, "upper", arguments)),
    ("wordcount", wordcount),
    ("wordwrap", wordwrap),
];

fn by_method(value: &Value, method: &str, arguments: &[Value]) -> Outcome {
    Ok(marked_like(value, strings::call(&text(value)?, method, arguments)?.to_string()))
}

/// Some filters refuse a value that is not text, where the others would convert it.
fn only_text(value: &Value) -> Outcome<&str> {
    value.as_str().ok_or_else(|| invalid(format!("the filter needs text, and not {}", value.kind())))
}

fn center(value: &Value, arguments: &[Value]) -> Outcome {
    let [width] = bind(arguments, ["width"])?;
    by_method(value, "center", &[width.or(80)])
}

fn printf(value: &Value, arguments: &[Value]) -> Outcome {
    let operand = match arguments::split(arguments) {
        (listed, None) => Tuple::from(listed).into(),
        ([], Some(named)) => named.clone(),
        _ => return Err(invalid("`format` takes its values by position or by name, and not both")),
    };
    Ok(marked_like(value, format::printf(&text(value)?, &operand)?))
}

fn indent(value: &Value, arguments: &[Value]) -> Outcome {
    let [width, first, blank] = bind(arguments, ["width", "first", "blank"])?;
    let margin = match width.given().and_then(Value::as_str) {
        Some(margin) => margin.to_owned(),
        None => " ".repeat(width.width_or(4)?),
    };
    let indents_first = first.flag_or(false)?;
    let indents_blank = blank.flag_or(false)?;
    let ended = format!("{}\n", only_text(value)?);
    let indented = lines(&ended, false).into_iter().enumerate().map(|(number, line)| {
        let is_indented = if number == 0 { indents_first } else { indents_blank || !line.is_empty() };
        format!("{}{line}", if is_indented { &*margin } else { "" })
    });
    Ok(marked_like(value, indented.collect::<Vec<_>>().join("\n")))
}

fn replace(value: &Value, arguments: &[Value]) -> Outcome {
    let [old, new, count] = bind(arguments, ["old", "new", "count"])?;
    Ok(text(value)?.replacen(&text(old.required()?)?, &text(new.required()?)?, count.limit()?).into())
}

fn string(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    Ok(marked_like(value, text(value)?))
}

/// Unlike the method `title`, the filter starts no word after a digit or an apostrophe.
fn title(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    let ends_word = |char| is_space(char) || "-({[<".contains(char);
    let titled = |word: &str| {
        let first = head(word, 1);
        first.to_uppercase() + &word[first.len()..].to_lowercase()
    };
    Ok(text(value)?.split_inclusive(ends_word).map(titled).collect::<String>().into())
}

fn truncate(value: &Value, arguments: &[Value]) -> Outcome {
    let [limit, killwords, end, leeway] = bind(arguments, ["length", "killwords", "end", "leeway"])?;
    let end = end.optional_text()?.unwrap_or("...");
    let longest = limit.width_or(255)?;
    let room = longest.checked_sub(length(end)).ok_or_else(|| limit.must_be("at least the length of `end`"))?;
    let leeway = usize::try_from(leeway.integer_or(5)?).map_err(|_| leeway.must_be("zero or more"))?;
    if value.len().is_some_and(|length| length <= longest.saturating_add(leeway)) {
        return Ok(value.clone());
    }
    let mut kept = head(only_text(value)?, room);
    if !killwords.flag_or(false)? {
        kept = kept.rsplit_once(' ').map_or(kept, |(words, _)| words);
    }
    Ok(marked_like(value, format!("{kept}{end}")))
}

fn wordcount(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    Ok(text(value)?.split(|char| !is_word_character(char)).filter(|word| !word.is_empty()).count().into())
}

fn wordwrap(value: &Value, arguments: &[Value]) -> Outcome {
    let [width, break_long_words, wrapstring, break_on_hyphens] =
        bind(arguments, ["width", "break_long_words", "wrapstring", "break_on_hyphens"])?;
    let wrapping = Wrapping {
        width: width.width_or(79)?,
        breaks_long_words: break_long_words.flag_or(true)?,
        breaks_on_hyphens: break_on_hyphens.flag_or(true)?,
    };
    if wrapping.width == 0 {
        return Err(width.must_be("above zero"));
    }
    let line_break = wrapstring.optional_text()?.unwrap_or("\n");
    let paragraphs = lines(only_text(value)?, false).into_iter().map(|line| wrapping.lines(line).join(line_break));
    Ok(paragraphs.collect::<Vec<_>>().join(line_break).into())
}
