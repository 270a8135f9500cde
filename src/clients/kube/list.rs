//! Lists of objects, read page by page.

use std::collections::BTreeMap;

use kube::api::{ListMeta, ObjectMeta, PartialObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Access, Kube, KubeError, NOT_JSON, Resource, discovery, names,
    raw::{JSON, Stamp, encoded},
};
use crate::reads;

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

const PAGE_SIZE: usize = 500;

/// All the objects of a collection. The first ones are whole, and the rest are only their metadata.
pub struct Listing<T> {
    /// These lack `apiVersion` and `kind`, unless they are custom resources.
    pub whole: Vec<T>,
    pub rest: Vec<ObjectMeta>,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Option<Vec<T>>,
    #[serde(default)]
    metadata: ListMeta,
}

struct PageRequest<'a> {
    path: &'a str,
    selector: &'a str,
    /// The token is empty for the first page.
    start: &'a str,
    /// Up to this many objects are asked for whole. With 0, the page holds only metadata.
    whole: usize,
}

impl Kube {
    pub async fn metadata(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
    ) -> Result<Vec<ObjectMeta>, KubeError> {
        Ok(self.listing(access, resource, namespace, 0).await?.rest)
    }

    /// Lists a collection, with its first `whole` objects in full.
    pub async fn listing(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
        whole: usize,
    ) -> Result<Listing<Value>, KubeError> {
        self.list(access, resource, namespace, "", whole).await
    }

    /// Lists the objects that have all of `labels`. The items lack `apiVersion` and `kind`, unless they are custom
    /// resources.
    pub async fn objects<T: DeserializeOwned>(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<Vec<T>, KubeError> {
        // No object has a label that could be read as an operator of the selector.
        if !labels.iter().all(|(key, value)| names::is_label_key(key) && names::is_label_value(value)) {
            return Ok(Vec::new());
        }
        let selector = labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        Ok(self.list(access, resource, namespace, &selector, usize::MAX).await?.whole)
    }

    /// Returns one page of a kind's objects in the whole cluster, and the token of the next page. The token is empty
    /// before the first page and after the last.
    pub async fn stamps(
        &self,
        access: &Access,
        api_version: &str,
        plural: &str,
        start: &str,
    ) -> Result<(Vec<Stamp>, String), KubeError> {
        #[derive(Deserialize)]
        struct Item {
            metadata: Stamp,
        }

        let path = &discovery::path(api_version, plural, None, None);
        let (items, next) = self.page::<Item>(access, PageRequest { path, selector: "", start, whole: 0 }).await?;
        Ok((items.into_iter().map(|item| item.metadata).collect(), next))
    }

    /// Lists all pages. If one page fails, the whole list fails.
    async fn list<T: DeserializeOwned>(
        &self,
        access: &Access,
        resource: &Resource,
        namespace: &str,
        selector: &str,
        whole: usize,
    ) -> Result<Listing<T>, KubeError> {
        let path = &resource.path(Some(namespace), None);
        let mut listing = Listing { whole: Vec::new(), rest: Vec::new() };
        let mut members = BTreeMap::new();
        let mut start = String::new();
        loop {
            let whole = whole.saturating_sub(listing.whole.len());
            let page = self.page::<Value>(access, PageRequest { path, selector, start: &start, whole }).await;
            let (items, next) = page.inspect_err(|_| reads::note_unverifiable())?;
            for item in items {
                let stamp = Stamp::of(&item);
                members.insert(stamp.name.clone(), stamp.version());
                if whole > 0 {
                    listing.whole.push(decoded(item)?);
                } else {
                    listing.rest.push(decoded::<PartialObjectMeta>(item)?.metadata);
                }
            }
            if next.is_empty() {
                break;
            }
            start = next;
        }
        match selector {
            "" => reads::note_list(resource.collection(access, namespace), members),
            _ => reads::note_unverifiable(),
        }
        Ok(listing)
    }

    async fn page<T: DeserializeOwned>(
        &self,
        access: &Access,
        PageRequest { path, selector, start, whole }: PageRequest<'_>,
    ) -> Result<(Vec<T>, String), KubeError> {
        let (limit, accept) = if whole > 0 { (whole.min(PAGE_SIZE), JSON) } else { (PAGE_SIZE, METADATA_LIST) };
        let query = format!("labelSelector={}&limit={limit}&continue={}", encoded(selector), encoded(start));
        let page: Page<T> = self.get(access, &format!("{path}?{query}"), accept).await?;
        Ok((page.items.unwrap_or_default(), page.metadata.continue_.unwrap_or_default()))
    }
}

fn decoded<T: DeserializeOwned>(item: Value) -> Result<T, KubeError> {
    serde_json::from_value(item).map_err(|_| KubeError::Unreachable(NOT_JSON.into()))
}
