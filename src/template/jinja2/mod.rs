//! Jinja2 3.1 on top of minijinja. An object's checksum is taken over the text, so it must be the same to the byte.

mod arguments;
mod collections;
mod encodings;
mod format;
mod html;
mod lists;
mod numbers;
mod pprint;
mod predicates;
mod strings;
#[cfg(test)]
mod tests;
mod texts;
mod values;
mod wrap;

use std::sync::LazyLock;

pub use format::printf;
use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value,
    value::{Rest, ValueOrKwargs},
};
use values::{Outcome, defined};
pub use values::{invalid, items, text};

const MAX_STEPS: u64 = 1_000_000;

pub fn environment() -> Environment<'static> {
    static JINJA2: LazyLock<Environment<'static>> = LazyLock::new(|| {
        let mut jinja = Environment::new();
        jinja.set_undefined_behavior(UndefinedBehavior::Strict);
        jinja.set_auto_escape_callback(|_| AutoEscape::None);
        // This ends an ordinary endless loop early, and at its line. The sandbox ends everything else.
        jinja.set_fuel(Some(MAX_STEPS));
        jinja.set_unknown_method_callback(|_, value, method, arguments| call_method(value, method, arguments));
        jinja.set_formatter(|output, state, value| {
            if value.as_str().is_some() || value.is_undefined() {
                minijinja::escape_formatter(output, state, value)
            } else {
                minijinja::escape_formatter(output, state, &text(value)?.into())
            }
        });
        jinja.remove_global("debug");
        collections::add_functions(&mut jinja);
        add_filters(&mut jinja);
        predicates::add_to(&mut jinja);
        jinja
    });
    JINJA2.clone()
}

fn add_filters(jinja: &mut Environment<'static>) {
    let plain = [encodings::FILTERS, html::FILTERS, lists::FILTERS, numbers::FILTERS, texts::FILTERS];
    for (name, filter) in plain.concat() {
        jinja.add_filter(name, move |state: &mut State<'_, '_>, value: Value, rest: Rest<ValueOrKwargs>| {
            filter(&defined(state, value)?, &rest.into_values())
        });
    }
    for &(name, filter) in lists::CALLING_FILTERS {
        jinja.add_filter(name, move |state: &mut State<'_, '_>, value: Value, rest: Rest<ValueOrKwargs>| {
            let value = defined(state, value)?;
            filter(state, &value, &rest.into_values())
        });
    }
    jinja.add_filter("d", default);
    jinja.add_filter("default", default);
    jinja.add_filter("items", |map: Value| {
        if map.is_undefined() {
            Ok(values::generator(Vec::new()))
        } else {
            values::entries(&map).map(|entries| values::generator(entries.into_iter().map(Value::from).collect()))
        }
    });
    // The library loops over `None` as over nothing, and has no `loop.length` for a generator.
    jinja.add_filter("loop_items", |state: &mut State<'_, '_>, value: Value| {
        items(&defined(state, value)?).map(Value::from)
    });
}

fn default(value: Value, rest: Rest<ValueOrKwargs>) -> Outcome {
    let [default_value, boolean] = arguments::bind(&rest.into_values(), ["default_value", "boolean"])?;
    let is_missing = value.is_undefined() || (boolean.flag_or(false)? && !value.is_true());
    Ok(if is_missing { default_value.or("") } else { value })
}

fn call_method(value: &Value, method: &str, arguments: &[Value]) -> Outcome {
    match value.as_str() {
        Some(text) => strings::call(text, method, arguments),
        None if value.as_object().is_some() => collections::call(value, method, arguments),
        None => Err(ErrorKind::UnknownMethod.into()),
    }
}

/// Renders text that a template has computed. It cannot nest further.
pub fn render_within(source: &str, variables: Value, undefined: UndefinedBehavior) -> Result<String, Error> {
    let mut jinja = environment();
    jinja.set_undefined_behavior(undefined);
    // The error loses its line, which is not one of the file's.
    let unplaced = |error: Error| Error::new(error.kind(), error.detail().unwrap_or_default().to_owned());
    jinja.render_str(source, variables).map_err(unplaced)
}
