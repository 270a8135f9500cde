//! JSON as a protobuf `Struct`, and back.

use prost_types::{ListValue, Struct, value::Kind};
use serde_json::Value;

/// Up to this value, a double holds every whole number.
const MAX_EXACT: f64 = 9_007_199_254_740_992.0;

/// The struct is empty for anything but a mapping.
pub fn to_struct(json: &Value) -> Struct {
    Struct {
        fields: json.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), to_value(value))).collect(),
    }
}

fn to_value(json: &Value) -> prost_types::Value {
    let kind = match json {
        Value::Null => Kind::NullValue(0),
        Value::Bool(value) => Kind::BoolValue(*value),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(items) => Kind::ListValue(ListValue { values: items.iter().map(to_value).collect() }),
        Value::Object(_) => Kind::StructValue(to_struct(json)),
    };
    prost_types::Value { kind: Some(kind) }
}

pub fn from_struct(fields: Struct) -> Value {
    Value::Object(fields.fields.into_iter().map(|(key, value)| (key, from_value(value))).collect())
}

fn from_value(value: prost_types::Value) -> Value {
    match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(value)) => value.into(),
        // The API server refuses the port 8080.0.
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() <= MAX_EXACT => (number as i64).into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(from_value).collect(),
        Some(Kind::StructValue(fields)) => from_struct(fields),
    }
}
