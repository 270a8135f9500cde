//! Jinja2's filters for numbers.

use std::sync::LazyLock;

use minijinja::Value;
use regex::Regex;

use super::{
    arguments::{self, bind},
    strings::is_space,
    values::{Filter, Outcome, as_float, as_integer, as_number, invalid},
};

pub const FILTERS: &[(&str, Filter)] =
    &[("abs", abs), ("filesizeformat", filesizeformat), ("float", float), ("int", int), ("round", round)];

fn number(value: &Value) -> Outcome<f64> {
    as_number(value).ok_or_else(|| invalid(format!("the filter needs a number, and not {}", value.kind())))
}

fn abs(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    match as_integer(value) {
        Some(whole) => Ok(whole.unsigned_abs().into()),
        None => Ok(number(value)?.abs().into()),
    }
}

/// Converts a value as Python's `float` does.
fn to_float(value: &Value) -> Option<f64> {
    static STRAY_UNDERSCORE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(^|[^0-9])_|_([^0-9]|$)").expect("the pattern is a constant"));
    match value.as_str() {
        Some(text) if text.contains('_') && STRAY_UNDERSCORE.is_match(text) => None,
        Some(text) => text.trim_matches(is_space).replace('_', "").parse().ok(),
        None => as_number(value),
    }
}

/// Reads text as Python's `int` does. In base 0, the prefix tells the base.
fn parse_integer(text: &str, base: i64) -> Option<i128> {
    let text = text.trim_matches(is_space).to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let prefixed = [("0b", 2), ("0o", 8), ("0x", 16)].into_iter().find_map(|(prefix, radix)| {
        if base != 0 && base != radix {
            return None;
        }
        let digits = unsigned.strip_prefix(prefix)?;
        Some((digits.strip_prefix('_').unwrap_or(digits), radix))
    });
    let (digits, radix) = prefixed.unwrap_or((unsigned, if base == 0 { 10 } else { base }));
    if !(2..=36).contains(&radix) || digits.starts_with(['+', '-']) || digits.split('_').any(str::is_empty) {
        return None;
    }
    let magnitude = i128::from_str_radix(&digits.replace('_', ""), radix as u32).ok()?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn float(value: &Value, arguments: &[Value]) -> Outcome {
    let [default] = bind(arguments, ["default"])?;
    Ok(to_float(value).map_or(default.or(0.0), Value::from))
}

fn int(value: &Value, arguments: &[Value]) -> Outcome {
    let [default, base] = bind(arguments, ["default", "base"])?;
    let base = base.integer_or(10)?;
    if let Some(whole) = as_integer(value).or_else(|| parse_integer(value.as_str()?, base)) {
        return Ok(whole.into());
    }
    match to_float(value).filter(|number| number.is_finite()) {
        Some(number) if number.abs() < i128::MAX as f64 => Ok((number as i128).into()),
        Some(_) => Err(invalid("the number is too large for an integer")),
        None => Ok(default.or(0)),
    }
}

fn round(value: &Value, arguments: &[Value]) -> Outcome {
    let [precision, method] = bind(arguments, ["precision", "method"])?;
    let number = number(value)?;
    let digits = precision.integer_or(0)?.clamp(-300, 300) as i32;
    let scale = 10f64.powi(digits);
    // Adding zero takes the sign off a negative zero, as Python's way through an integer does.
    match method.optional_text()?.unwrap_or("common") {
        "ceil" => Ok(((number * scale).ceil() / scale + 0.0).into()),
        "floor" => Ok(((number * scale).floor() / scale + 0.0).into()),
        "common" if as_float(value).is_some() => Ok(to_nearest(number, digits).into()),
        "common" if digits >= 0 => Ok(as_integer(value).into()),
        "common" => Ok((to_nearest(number, digits) as i128).into()),
        _ => Err(method.must_be("`common`, `ceil` or `floor`")),
    }
}

/// A tie goes to the even digit.
fn to_nearest(number: f64, digits: i32) -> f64 {
    match usize::try_from(digits) {
        // Printing rounds the exact value, which scaling would not.
        Ok(digits) => format!("{number:.digits$}").parse().unwrap_or(number),
        Err(_) => {
            let unit = 10f64.powi(-digits);
            (number / unit).round_ties_even() * unit
        }
    }
}

fn filesizeformat(value: &Value, arguments: &[Value]) -> Outcome {
    let [binary] = bind(arguments, ["binary"])?;
    let bytes = to_float(value).ok_or_else(|| invalid("`filesizeformat` needs a number"))?;
    let (base, units): (f64, _) = if binary.flag_or(false)? {
        (1024.0, ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB", "ZiB", "YiB"])
    } else {
        (1000.0, ["kB", "MB", "GB", "TB", "PB", "EB", "ZB", "YB"])
    };
    if bytes < base {
        return Ok(format!("{} Byte{}", bytes as i128, if bytes == 1.0 { "" } else { "s" }).into());
    }
    let ceiling = |position: usize| base.powi(position as i32 + 2);
    let position = (0..units.len()).find(|position| bytes < ceiling(*position)).unwrap_or(units.len() - 1);
    Ok(format!("{:.1} {}", base * bytes / ceiling(position), units[position]).into())
}
