//! The data's way of pointing at a field in Vault.

use crate::{
    catalog::{Field, FromField},
    clients::vault::SecretRef,
    model::Finding,
};

impl FromField<'_> for SecretRef {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        let format = field.optional::<Field<'_>>("format")?;
        Ok(Self {
            path: field.name("path")?,
            field: field.name("field")?,
            version: field.optional("version")?,
            is_base64: match format {
                Some(format) => format.one_of(&[("plain", false), ("base64", true)])?,
                None => false,
            },
        })
    }
}
