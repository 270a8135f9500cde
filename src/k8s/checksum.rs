//! qontract-reconcile's checksum of a wanted object. It is kept to the byte, so that a team can switch tools in either
//! direction with no write. Pure.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::python;

pub fn of(wanted: &Value) -> String {
    let mut summed = wanted.clone();
    if let Some(fields) =
        summed.as_object_mut().filter(|fields| fields.get("type").is_some_and(|kind| kind == "Opaque"))
    {
        fields.remove("type");
    }
    summed.sort_all_objects();
    hex::encode(Sha256::digest(python::json(&summed)))
}
