//! Jinja2's filters for lists and maps.

use std::{cmp::Ordering, collections::HashSet};

use minijinja::{ErrorKind, State, Value, value::ValueKind};
use sha2::{Digest, Sha256};

use super::{
    arguments::{self, Argument, bind},
    values::{
        Filter, Group, Outcome, as_integer, as_number, compare, defined, entries, generator, invalid, is_generator,
        is_list, items, repr, text,
    },
};

pub const FILTERS: &[(&str, Filter)] = &[
    ("attr", attr),
    ("batch", batch),
    ("count", length),
    ("dictsort", dictsort),
    ("first", first),
    ("groupby", groupby),
    ("join", join),
    ("last", last),
    ("length", length),
    ("list", |value, arguments| arguments::none(arguments).and(items(value)).map(Value::from)),
    ("max", |value, arguments| extreme(value, arguments, Ordering::Greater)),
    ("min", |value, arguments| extreme(value, arguments, Ordering::Less)),
    ("random", random),
    ("reverse", reverse),
    ("slice", slice),
    ("sort", sort),
    ("sum", sum),
    ("unique", unique),
];

type CallingFilter = fn(&mut State<'_, '_>, &Value, &[Value]) -> Outcome;

/// These filters call another filter, or a test.
pub const CALLING_FILTERS: &[(&str, CallingFilter)] = &[
    ("map", map),
    ("reject", |state, value, arguments| select(state, value, None, arguments, false)),
    ("rejectattr", |state, value, arguments| select_by_attribute(state, value, arguments, false)),
    ("select", |state, value, arguments| select(state, value, None, arguments, true)),
    ("selectattr", |state, value, arguments| select_by_attribute(state, value, arguments, true)),
];

/// Follows a path such as `spec.ports.0`. With no path, it is the item itself.
fn follow_path(item: &Value, path: Option<&Value>, default: Option<&Value>) -> Outcome {
    let key = |step: &str| step.parse::<usize>().map_or_else(|_| step.into(), Value::from);
    let keys: Vec<Value> = match path.and_then(Value::as_str) {
        Some(path) => path.split('.').map(key).collect(),
        None => path.into_iter().cloned().collect(),
    };
    keys.iter().try_fold(item.clone(), |holder, key| {
        let found = holder.get_item(key)?;
        match default {
            Some(default) if found.is_undefined() => Ok(default.clone()),
            _ => Ok(found),
        }
    })
}

/// An item is compared by this key, which ignores case unless it is asked not to.
fn key(found: Value, case_sensitive: &Argument) -> Outcome {
    match found.as_str() {
        Some(text) if !case_sensitive.flag_or(false)? => Ok(text.to_lowercase().into()),
        _ => Ok(found),
    }
}

/// Sorts the items by their keys, and returns each with its key. Equal items keep their order.
fn sorted(items: Vec<Value>, is_reversed: bool, key: impl Fn(&Value) -> Outcome) -> Outcome<Vec<(Value, Value)>> {
    let mut keyed = items.into_iter().map(|item| Ok((key(&item)?, item))).collect::<Outcome<Vec<_>>>()?;
    keyed.sort_by(|(one, _), (other, _)| if is_reversed { other.cmp(one) } else { one.cmp(other) });
    // The library orders anything. Keys that Python would refuse are now neighbours.
    for pair in keyed.windows(2) {
        compare(&pair[0].0, &pair[1].0)?;
    }
    Ok(keyed)
}

fn sort(value: &Value, arguments: &[Value]) -> Outcome {
    let [reverse, case_sensitive, attribute] = bind(arguments, ["reverse", "case_sensitive", "attribute"])?;
    let paths: Vec<Option<Value>> = match attribute.given().and_then(Value::as_str) {
        Some(paths) => paths.split(',').map(|path| Some(path.into())).collect(),
        None => vec![attribute.given().cloned()],
    };
    let keys = |item: &Value| -> Outcome {
        paths.iter().map(|path| key(follow_path(item, path.as_ref(), None)?, &case_sensitive)).collect()
    };
    Ok(sorted(items(value)?, reverse.flag_or(false)?, keys)?.into_iter().map(|(_, item)| item).collect())
}

fn dictsort(value: &Value, arguments: &[Value]) -> Outcome {
    let [case_sensitive, by, reverse] = bind(arguments, ["case_sensitive", "by", "reverse"])?;
    let position = match by.optional_text()?.unwrap_or("key") {
        "key" => 0,
        "value" => 1,
        _ => return Err(by.must_be("`key` or `value`")),
    };
    let pairs = entries(value)?.into_iter().map(Value::from).collect();
    let pairs = sorted(pairs, reverse.flag_or(false)?, |pair| key(pair.get_item_by_index(position)?, &case_sensitive))?;
    Ok(pairs.into_iter().map(|(_, pair)| pair).collect())
}

fn groupby(value: &Value, arguments: &[Value]) -> Outcome {
    let [attribute, default, case_sensitive] = bind(arguments, ["attribute", "default", "case_sensitive"])?;
    let grouper = |item: &Value| follow_path(item, Some(attribute.required()?), default.given());
    let keyed = sorted(items(value)?, false, |item| key(grouper(item)?, &case_sensitive))?;
    let group = |members: &[(Value, Value)]| {
        let list = members.iter().map(|(_, item)| item.clone()).collect();
        Ok(Value::from_object(Group { grouper: grouper(&members[0].1)?, list }))
    };
    keyed.chunk_by(|(one, _), (other, _)| one == other).map(group).collect()
}

/// Of equal items, the first wins.
fn extreme(value: &Value, arguments: &[Value], better: Ordering) -> Outcome {
    let [case_sensitive, attribute] = bind(arguments, ["case_sensitive", "attribute"])?;
    let key = |item: &Value| key(follow_path(item, attribute.given(), None)?, &case_sensitive);
    let keyed = sorted(items(value)?, better == Ordering::Greater, key)?;
    Ok(keyed.into_iter().next().map(|(_, item)| item).unwrap_or_default())
}

fn unique(value: &Value, arguments: &[Value]) -> Outcome {
    let [case_sensitive, attribute] = bind(arguments, ["case_sensitive", "attribute"])?;
    let mut seen = HashSet::new();
    let mut kept = Vec::new();
    for item in items(value)? {
        let key = key(follow_path(&item, attribute.given(), None)?, &case_sensitive)?;
        if key.is_undefined() {
            return Err(ErrorKind::UndefinedError.into());
        }
        if seen.insert(key) {
            kept.push(item);
        }
    }
    Ok(generator(kept))
}

fn attr(value: &Value, arguments: &[Value]) -> Outcome {
    let [name] = bind(arguments, ["name"])?;
    value.get_attr(name.text()?)
}

fn above_zero(argument: &Argument) -> Outcome<usize> {
    match argument.width()? {
        0 => Err(argument.must_be("above zero")),
        number => Ok(number),
    }
}

fn batch(value: &Value, arguments: &[Value]) -> Outcome {
    let [linecount, fill_with] = bind(arguments, ["linecount", "fill_with"])?;
    let size = above_zero(&linecount)?;
    let row = |items: &[Value]| items.iter().chain(fill_with.given().into_iter().cycle()).take(size).cloned().collect();
    Ok(generator(items(value)?.chunks(size).map(row).collect()))
}

fn slice(value: &Value, arguments: &[Value]) -> Outcome {
    let [slices, fill_with] = bind(arguments, ["slices", "fill_with"])?;
    let count = above_zero(&slices)?;
    let mut rest = items(value)?.into_iter();
    let shortest = rest.len() / count;
    let longer_ones = rest.len() % count;
    let column = |position| {
        let is_longer = position < longer_ones;
        let filler = if is_longer { None } else { fill_with.given().cloned() };
        rest.by_ref().take(shortest + usize::from(is_longer)).chain(filler).collect()
    };
    Ok(generator((0..count).map(column).collect()))
}

fn first(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    // A generator keeps the rest.
    let first = if is_generator(value) { value.try_iter()?.next() } else { items(value)?.into_iter().next() };
    Ok(first.unwrap_or_default())
}

/// Lists the items of something that Python can measure, or read from the end.
fn stored_items(value: &Value, arguments: &[Value]) -> Outcome<Vec<Value>> {
    arguments::none(arguments)?;
    if is_generator(value) { Err(invalid("the filter needs a list, so put `| list` before it")) } else { items(value) }
}

fn last(value: &Value, arguments: &[Value]) -> Outcome {
    Ok(stored_items(value, arguments)?.pop().unwrap_or_default())
}

fn length(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    match value.len() {
        Some(length) => Ok(length.into()),
        None => Ok(stored_items(value, arguments)?.len().into()),
    }
}

/// The same list always gives the same item, or else every run would rewrite the object.
fn random(value: &Value, arguments: &[Value]) -> Outcome {
    let items = stored_items(value, arguments)?;
    let draw = Sha256::digest(repr(value)).first_chunk().copied().map_or(0, u32::from_le_bytes) as usize;
    Ok(draw.checked_rem(items.len()).map(|position| items[position].clone()).unwrap_or_default())
}

fn reverse(value: &Value, arguments: &[Value]) -> Outcome {
    arguments::none(arguments)?;
    if value.kind() == ValueKind::String {
        return value.reverse();
    }
    let reversed: Vec<Value> = items(value)?.into_iter().rev().collect();
    Ok(if is_generator(value) { reversed.into() } else { generator(reversed) })
}

fn join(value: &Value, arguments: &[Value]) -> Outcome {
    let [separator, attribute] = bind(arguments, ["d", "attribute"])?;
    let texts = items(value)?.into_iter().map(|item| text(&follow_path(&item, attribute.given(), None)?));
    Ok(texts.collect::<Outcome<Vec<_>>>()?.join(&text(&separator.or(""))?).into())
}

fn sum(value: &Value, arguments: &[Value]) -> Outcome {
    let [attribute, start] = bind(arguments, ["attribute", "start"])?;
    items(value)?
        .iter()
        .try_fold(start.or(0), |total, item| added(&total, &follow_path(item, attribute.given(), None)?))
}

fn added(one: &Value, other: &Value) -> Outcome {
    if is_list(one) && is_list(other) && !other.is_tuple() {
        return Ok([items(one)?, items(other)?].concat().into());
    }
    let whole = as_integer(one).zip(as_integer(other)).and_then(|(one, other)| one.checked_add(other));
    let fractional = || as_number(one).zip(as_number(other)).map(|(one, other)| Value::from(one + other));
    let sum = whole.map(Value::from).or_else(fractional);
    sum.ok_or_else(|| invalid(format!("{} and {} cannot be added", one.kind(), other.kind())))
}

/// `map` and its kin take any false value for an empty list.
fn items_if_any(value: &Value) -> Outcome<Vec<Value>> {
    if value.is_true() { items(value) } else { Ok(Vec::new()) }
}

fn map(state: &mut State<'_, '_>, value: &Value, arguments: &[Value]) -> Outcome {
    let items = items_if_any(value)?.into_iter();
    let mapped: Outcome<Vec<Value>> = match arguments.first().and_then(Value::as_str) {
        Some(filter) => items.map(|item| state.apply_filter(filter, &[&[item], &arguments[1..]].concat())).collect(),
        None => {
            let [attribute, default] = bind(arguments, ["attribute", "default"])?;
            items.map(|item| follow_path(&item, Some(attribute.required()?), default.given())).collect()
        }
    };
    mapped.map(generator)
}

fn select_by_attribute(state: &mut State<'_, '_>, value: &Value, arguments: &[Value], wanted: bool) -> Outcome {
    let (path, test) = arguments.split_first().ok_or(ErrorKind::MissingArgument)?;
    select(state, value, Some(path), test, wanted)
}

/// `test` is a test's name and arguments. Without one, a true value passes.
fn select(state: &mut State<'_, '_>, value: &Value, path: Option<&Value>, test: &[Value], wanted: bool) -> Outcome {
    let mut kept = Vec::new();
    for item in items_if_any(value)? {
        let subject = follow_path(&item, path, None)?;
        let passes = match test.split_first() {
            Some((name, arguments)) => state.perform_test(&text(name)?, &[&[subject], arguments].concat())?,
            None => defined(state, subject)?.is_true(),
        };
        if passes == wanted {
            kept.push(item);
        }
    }
    Ok(generator(kept))
}
