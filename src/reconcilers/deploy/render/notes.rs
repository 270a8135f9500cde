//! What is collected while one entry is rendered, and the limit on a rendering's size.

use std::collections::BTreeMap;

use crate::{
    model::{Code, Finding},
    reconcilers::deploy::record::GeneratedValue,
    redact::Mask,
};

/// The objects of one entry may take this much memory, and so may those of a whole target.
pub const MAX_RENDERED_BYTES: usize = 64 << 20;
pub const MAX_OBJECTS: usize = 5000;

pub struct Notes {
    pub findings: Vec<Finding>,
    pub mask: Mask,
    /// The number of bytes that the entry may still use.
    pub room: usize,
    pub digests: BTreeMap<String, String>,
    pub generated: BTreeMap<String, GeneratedValue>,
    pub vault_versions: BTreeMap<String, u32>,
}

impl Default for Notes {
    fn default() -> Self {
        Self {
            findings: Vec::new(),
            mask: Mask::default(),
            room: MAX_RENDERED_BYTES,
            digests: BTreeMap::new(),
            generated: BTreeMap::new(),
            vault_versions: BTreeMap::new(),
        }
    }
}

impl Notes {
    pub fn spend(&mut self, bytes: usize) -> Result<(), Finding> {
        self.room = self.room.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }
}

pub fn too_large() -> Finding {
    Code::RENDER_ERROR.finding(format!(
        "the rendering is larger than the limit of {} MiB or {MAX_OBJECTS} objects",
        MAX_RENDERED_BYTES >> 20
    ))
}
