//! Those of Jinja2's tests, as in `x is odd`, that the library lacks or answers otherwise.

use std::cmp::Ordering;

use minijinja::{
    Environment, State, Value, tests,
    value::{Rest, ValueKind, ValueOrKwargs},
};

use super::{
    arguments::{self, bind},
    strings,
    values::{Outcome, as_integer, as_number, compare, defined, invalid, is_list, items, text},
};

type Test = fn(&Value, &[Value]) -> Outcome<bool>;

/// Each of these tests needs a defined value.
const TESTS: &[(&[&str], Test)] = &[
    (&["==", "eq", "equalto"], is_equal),
    (&["!=", "ne"], |value, arguments| is_equal(value, arguments).map(|is_equal| !is_equal)),
    (&["<", "lt", "lessthan"], |value, arguments| order(value, arguments).map(Ordering::is_lt)),
    (&["<=", "le"], |value, arguments| order(value, arguments).map(Ordering::is_le)),
    (&[">", "gt", "greaterthan"], |value, arguments| order(value, arguments).map(Ordering::is_gt)),
    (&[">=", "ge"], |value, arguments| order(value, arguments).map(Ordering::is_ge)),
    (&["divisibleby"], is_divisible),
    (&["even"], |value, arguments| arguments::none(arguments).and(has_remainder(value, &2.into(), 0))),
    (&["odd"], |value, arguments| arguments::none(arguments).and(has_remainder(value, &2.into(), 1))),
    (&["in"], is_in),
    (&["iterable"], |value, arguments| arguments::none(arguments).map(|()| is_iterable(value))),
    (&["lower"], |value, arguments| Ok(strings::call(&text(value)?, "islower", arguments)?.is_true())),
    (&["upper"], |value, arguments| Ok(strings::call(&text(value)?, "isupper", arguments)?.is_true())),
];

pub fn add_to(jinja: &mut Environment<'static>) {
    for &(names, test) in TESTS {
        for name in names {
            jinja.add_test(*name, move |state: &mut State<'_, '_>, value: Value, rest: Rest<ValueOrKwargs>| {
                test(&defined(state, value)?, &rest.into_values())
            });
        }
    }
    jinja.add_test("callable", is_callable);
    jinja.add_test("number", |value: &Value| as_number(value).is_some());
    jinja.add_test("sameas", |value: &Value, rest: Rest<ValueOrKwargs>| -> Outcome<bool> {
        let [other] = bind(&rest.into_values(), ["other"])?;
        Ok(tests::is_sameas(value, other.required()?))
    });
    jinja.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::String | ValueKind::Map) || is_list(value)
    });
}

/// The library shows a function as a plain object, and a macro as a map of these keys.
fn is_callable(value: &Value) -> bool {
    let is_macro = || items(value).is_ok_and(|keys| keys == ["name", "arguments", "caller"].map(Value::from));
    value.kind() == ValueKind::Plain || (value.kind() == ValueKind::Map && is_macro())
}

fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn is_equal(value: &Value, arguments: &[Value]) -> Outcome<bool> {
    let [other] = bind(arguments, ["other"])?;
    Ok(value == other.required()?)
}

fn order(value: &Value, arguments: &[Value]) -> Outcome<Ordering> {
    let [other] = bind(arguments, ["other"])?;
    compare(value, other.required()?)
}

fn is_divisible(value: &Value, arguments: &[Value]) -> Outcome<bool> {
    let [num] = bind(arguments, ["num"])?;
    has_remainder(value, num.required()?, 0)
}

fn has_remainder(value: &Value, divisor: &Value, remainder: u8) -> Outcome<bool> {
    let whole = as_integer(value).zip(as_integer(divisor));
    if let Some(left) = whole.and_then(|(value, divisor)| value.checked_rem_euclid(divisor)) {
        return Ok(left == remainder.into());
    }
    match as_number(value).zip(as_number(divisor).filter(|divisor| *divisor != 0.0)) {
        Some((value, divisor)) => Ok(value.rem_euclid(divisor) == f64::from(remainder)),
        None => Err(invalid("the test needs numbers, and cannot divide by zero")),
    }
}

fn is_in(value: &Value, arguments: &[Value]) -> Outcome<bool> {
    let [seq] = bind(arguments, ["seq"])?;
    let holder = seq.required()?;
    match (holder.as_str(), value.as_str()) {
        (Some(whole), Some(part)) => Ok(whole.contains(part)),
        (Some(_), None) => Err(invalid("only text can be in text")),
        (None, _) => Ok(items(holder)?.contains(value)),
    }
}
