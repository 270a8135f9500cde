//! The files of an account's root module. Pure.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::desired::{Account, Call, State};

pub fn local_backend(folder: &Path, account: &str) -> Value {
    let file = percent_encoding::utf8_percent_encode(account, percent_encoding::NON_ALPHANUMERIC);
    json!({"local": {"path": folder.join(format!("{file}.tfstate")).to_string_lossy()}})
}

pub fn s3_backend(State { bucket, region, key }: &State) -> Value {
    json!({"s3": {"bucket": bucket, "region": region.as_str(), "key": key, "encrypt": true, "use_lockfile": true}})
}

/// The values stand in a file of variables, where `${` is plain text.
pub fn files(Account { calls, released, .. }: &Account, backend: Value) -> [(&'static str, Value); 2] {
    let by_call =
        |make: fn(&Call) -> Value| calls.iter().map(|call| (call.name.to_string(), make(call))).collect::<Map<_, _>>();
    let removed: Vec<Value> = released.iter().map(|call| removed_block(call)).collect();
    let mut main = json!({
        "terraform": {"backend": backend},
        "variable": {"values": {}},
        "module": by_call(module_block),
        "output": by_call(output_block),
        "removed": removed,
    });
    if let Value::Object(blocks) = &mut main {
        blocks.retain(|_, block| *block != json!({}) && *block != json!([]));
    }
    let variables = json!({"values": by_call(|call| call.values.clone().into())});
    [("main.tf.json", main), ("terraform.tfvars.json", variables)]
}

fn module_block(call: &Call) -> Value {
    json!({"source": call.source, "values": format!("${{var.values[\"{}\"]}}", call.name)})
}

fn output_block(call: &Call) -> Value {
    json!({"value": format!("${{module.{}.secret}}", call.name), "sensitive": true})
}

/// Terraform forgets the resources of such a call, and leaves them alive.
fn removed_block(call: &str) -> Value {
    json!({"from": format!("module.{call}"), "lifecycle": {"destroy": false}})
}
