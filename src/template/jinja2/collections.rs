//! The methods that read a Python list or map, and Jinja2's helpers for loops.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use minijinja::{
    Environment, ErrorKind, State, Value,
    value::{Object, ObjectRepr, Rest, ValueKind, ValueOrKwargs},
};

use super::{
    arguments::{self, bind},
    values::{Outcome, View, entries, invalid, is_list, items},
};

pub fn call(value: &Value, method: &str, arguments: &[Value]) -> Outcome {
    let is_map = value.kind() == ValueKind::Map;
    let view = |of, part: fn((Value, Value)) -> Value| {
        arguments::none(arguments)?;
        Ok(Value::from_object(View { of, items: entries(value)?.into_iter().map(part).collect() }))
    };
    match method {
        "keys" if is_map => view("keys", |(key, _)| key),
        "values" if is_map => view("values", |(_, value)| value),
        "items" if is_map => view("items", Value::from),
        "get" if is_map => {
            let [key, default] = bind(arguments, ["key", "default"])?;
            let found = value.get_item(key.required()?)?;
            Ok(if found.is_undefined() { default.or(()) } else { found })
        }
        "copy" if is_map || is_list(value) => arguments::none(arguments).map(|()| value.clone()),
        "count" if is_list(value) => {
            let [sought] = bind(arguments, ["value"])?;
            let sought = sought.required()?;
            Ok(items(value)?.iter().filter(|item| *item == sought).count().into())
        }
        "index" if is_list(value) => {
            let [sought] = bind(arguments, ["value"])?;
            let sought = sought.required()?;
            let position = items(value)?.iter().position(|item| item == sought);
            position.map(Value::from).ok_or_else(|| invalid("`index` does not find the item"))
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}

pub fn add_functions(jinja: &mut Environment<'static>) {
    jinja.add_function("joiner", |rest: Rest<ValueOrKwargs>| -> Outcome {
        let [sep] = bind(&rest.into_values(), ["sep"])?;
        let separator = sep.or(", ");
        let was_called = AtomicBool::new(false);
        Ok(Value::from_function(move || if was_called.swap(true, Relaxed) { separator.clone() } else { "".into() }))
    });
    jinja.add_function("cycler", |Rest(items): Rest<Value>| {
        if items.is_empty() {
            Err(invalid("`cycler` needs at least one item"))
        } else {
            Ok(Value::from_object(Cycler { items, steps: AtomicUsize::new(0) }))
        }
    });
}

#[derive(Debug)]
struct Cycler {
    items: Vec<Value>,
    steps: AtomicUsize,
}

impl Cycler {
    fn after(&self, steps: usize) -> Value {
        self.items[steps % self.items.len()].clone()
    }
}

impl Object for Cycler {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (key.as_str()? == "current").then(|| self.after(self.steps.load(Relaxed)))
    }

    fn call_method(self: &Arc<Self>, _: &mut State<'_, '_>, method: &str, _: &[Value]) -> Outcome {
        match method {
            "next" => Ok(self.after(self.steps.fetch_add(1, Relaxed))),
            "reset" => {
                self.steps.store(0, Relaxed);
                Ok(().into())
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
