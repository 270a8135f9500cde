//! What an unquoted scalar means in YAML 1.1, as PyYAML resolves it. Dates stay text.

use super::Value;

pub fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Value::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Value::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Value::Float(f64::NAN),
        _ => number(text).unwrap_or_else(|| Value::Text(text.into())),
    }
}

fn number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return None;
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    if let Some(magnitude) = integer(unsigned) {
        let exact = magnitude * i128::from(sign);
        // No field wants an integer this large, and an unused one must not spoil its file.
        return Some(i64::try_from(exact).map_or(Value::Float(exact as f64), Value::Int));
    }
    let is_signed = unsigned.len() < text.len();
    float(unsigned, is_signed).map(|magnitude| Value::Float(magnitude * f64::from(sign)))
}

fn integer(text: &str) -> Option<i128> {
    match text.as_bytes() {
        [b'0', b'b', ..] => digits(&text[2..], 2),
        [b'0', b'x', ..] => digits(&text[2..], 16),
        [b'0', ..] => digits(text, 8),
        _ => sexagesimal(text),
    }
}

fn float(text: &str, is_signed: bool) -> Option<f64> {
    if matches!(text, ".inf" | ".Inf" | ".INF") {
        return Some(f64::INFINITY);
    }
    let (whole, rest) = text.split_once('.')?;
    let (fraction, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_') {
        return None;
    }
    if whole.contains(':') {
        let fraction: f64 = format!("0.{}", fraction.replace('_', "")).parse().ok()?;
        if !exponent.is_empty() {
            return None;
        }
        return Some(sexagesimal(whole)? as f64 + fraction);
    }
    let has_digits = match whole {
        "" => !is_signed && fraction.starts_with(|first: char| first.is_ascii_digit()),
        _ => digits(whole, 10).is_some(),
    };
    let exponent_fits = exponent.is_empty() || (exponent[1..].starts_with(['-', '+']) && !exponent.contains('_'));
    if !has_digits || !exponent_fits {
        return None;
    }
    text.replace('_', "").parse().ok()
}

/// Decimal digits, then any number of `:SS` groups in base 60.
fn sexagesimal(text: &str) -> Option<i128> {
    let mut groups = text.split(':');
    let first = digits(groups.next()?, 10)?;
    groups.try_fold(first, |total, group| {
        let sixtieths = digits(group, 10).filter(|value| *value < 60 && group.len() <= 2 && !group.contains('_'))?;
        Some(total.saturating_mul(60).saturating_add(sixtieths))
    })
}

fn digits(text: &str, radix: u32) -> Option<i128> {
    let mut digits = text.chars().filter(|char| *char != '_').peekable();
    digits.peek()?;
    digits.try_fold(0i128, |total, char| {
        Some(total.saturating_mul(radix.into()).saturating_add(char.to_digit(radix)?.into()))
    })
}
