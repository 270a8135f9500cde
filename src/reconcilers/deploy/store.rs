//! Reads and writes a target's record, and the Secret with its generated values.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    ownership::{INTEGRATION, record_name},
    record::{self, Generated, Record},
};
use crate::{
    clients::kube::{Kind, Kube, Namespace},
    k8s::{
        change, checksum, marks,
        wanted::metadata,
        write::{Propagation, Write, Writer},
    },
    model::{Code, DataVersion, Finding, decode_base64},
};

/// No saas file has this name, so neither tool's deploy prunes the record or the generated values.
const CALLER: &str = "trueup/record";

pub trait Content: Serialize + DeserializeOwned + PartialEq + Clone {
    const KIND: Kind;
    const KEY: &str;

    fn is_understood(&self) -> bool {
        true
    }

    /// Returns `None` if the content cannot be made to fit into its object.
    fn fitted(self) -> Option<Self> {
        Some(self)
    }
}

impl Content for Record {
    const KIND: Kind = Kind::CONFIG_MAP;
    const KEY: &str = "record";

    fn is_understood(&self) -> bool {
        self.version == record::VERSION
    }

    fn fitted(self) -> Option<Self> {
        self.trimmed()
    }
}

impl Content for Generated {
    const KIND: Kind = Kind::SECRET;
    const KEY: &str = "generated";
}

#[derive(Clone)]
pub struct Stored<T> {
    name: String,
    /// The content is `None` while the object is absent.
    pub content: Option<T>,
    live: Value,
}

impl<T: Content> Stored<T> {
    pub fn absent(saas: &str) -> Self {
        Self { name: record_name(saas), content: None, live: Value::Null }
    }

    /// Forgets the content, as if the object were absent. The next save writes over what is there.
    pub fn discarded(self) -> Self {
        Self { content: None, ..self }
    }

    pub fn data_version(&self) -> Option<DataVersion> {
        marks::data_version(&metadata(&self.live))
    }

    pub fn written_at(&self) -> Option<Timestamp> {
        if self.content.is_some() { marks::written_at(&metadata(&self.live)) } else { None }
    }

    pub async fn read(kube: &Kube, namespace: &Namespace, saas: &str) -> Result<Self, Finding> {
        let absent = Self::absent(saas);
        let access = &namespace.access;
        let id = format!("{}/{} in `{}`", T::KIND.name, absent.name, namespace.name);
        let live = kube.object(access, &T::KIND.into(), &namespace.name, &absent.name).await;
        let live = live.map_err(|error| error.finding(&format!("read {id}"), access))?;
        let Some(live) = live else { return Ok(absent) };
        let text = live["data"][T::KEY].as_str().unwrap_or_default();
        let json = if T::KIND == Kind::SECRET { decode_base64(text).unwrap_or_default() } else { text.into() };
        let Some(content) = serde_json::from_slice(&json).ok().filter(T::is_understood) else {
            return Err(Code::INVALID_RECORD.finding(format!("{id} cannot be parsed, or is of a later release")));
        };
        Ok(Self { content: Some(content), live: json!({"metadata": live["metadata"]}), ..absent })
    }

    /// The write succeeds only if the object is still as it was read or last saved.
    pub async fn save(&mut self, writer: Writer<'_>, content: T) -> Result<(), Finding> {
        let too_large = || {
            let finding =
                Code::INVALID_RECORD.finding(format!("{}/{} would be larger than 1 MiB", T::KIND.name, self.name));
            finding.help("split the saas file, so that fewer of its entries and Jobs land in this namespace")
        };
        let content = content.fitted().ok_or_else(too_large)?;
        if self.content.as_ref() == Some(&content) {
            return Ok(());
        }
        let text = json!(content).to_string();
        let text = if T::KIND == Kind::SECRET { BASE64_STANDARD.encode(text) } else { text };
        let mut object = json!({"apiVersion": "v1", "kind": T::KIND.name, "metadata": {"name": self.name}});
        // The checksum leaves the data out, since a short generated value could be guessed from it.
        object["metadata"]["annotations"] =
            json!(INTEGRATION.marks(Some(CALLER), checksum::of(&object), Timestamp::now()));
        object["data"] = json!({T::KEY: text});
        let write = match self.live {
            Value::Null => Write::Create(object),
            _ => Write::Patch { name: self.name.clone(), patch: object }.at_version_of(&self.live),
        };
        let saved = writer.make(&T::KIND.into(), &write).await;
        self.live =
            saved.map_err(|error| error.finding(&format!("write {}/{}", T::KIND.name, self.name), writer.access))?;
        self.content = Some(content);
        Ok(())
    }

    pub async fn delete(&mut self, writer: Writer<'_>) -> Result<(), Finding> {
        if self.content.take().is_none() {
            return Ok(());
        }
        change::delete(writer, &T::KIND.into(), &metadata(&self.live), Propagation::Background).await
    }
}
