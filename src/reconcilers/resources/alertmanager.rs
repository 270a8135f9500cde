//! The option `validate_alertmanager_config`.

use crate::{
    clients::amtool,
    k8s::object::Object,
    model::{Code, Finding, decode_base64},
};

pub async fn check(object: &Object, key: &str) -> Result<(), Finding> {
    let invalid = |why: String| object.finding(Code::INVALID_OBJECT, why);
    let Some(config) = value_of(object, key) else {
        return Err(invalid(format!("has no key `{key}` for Alertmanager")));
    };
    if !amtool::accepts(&config).await? {
        return Err(invalid(format!("has a key `{key}` that `amtool check-config` refuses")));
    }
    Ok(())
}

/// `stringData` wins over `data`, and only a Secret's `data` are in base64.
fn value_of(object: &Object, key: &str) -> Option<Vec<u8>> {
    if let Some(plain) = object.body["stringData"][key].as_str() {
        return Some(plain.into());
    }
    let data = object.body["data"][key].as_str()?;
    if object.id.is_core("Secret") { decode_base64(data) } else { Some(data.into()) }
}
