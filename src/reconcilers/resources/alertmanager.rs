//! The option `validate_alertmanager_config`.

use crate::{
    clients::amtool,
    k8s::object::Object,
    model::{Code, Finding, decode_base64},
};

pub async fn check(object: &Object, key: &str) -> Result<(), Finding> {
    let [plain, data] = ["stringData", "data"].map(|field| object.body[field][key].as_str());
    let config = match data {
        Some(encoded) if plain.is_none() && object.id.is_core("Secret") => decode_base64(encoded),
        _ => plain.or(data).map(Vec::from),
    };
    let invalid = |why: String| object.finding(Code::INVALID_OBJECT, why);
    if amtool::accepts(&config.ok_or_else(|| invalid(format!("has no key `{key}` for Alertmanager")))?).await? {
        Ok(())
    } else {
        Err(invalid(format!("has a key `{key}` that `amtool check-config` refuses")))
    }
}
