//! The resources that namespaces declare in one account.

use std::collections::HashMap;

use smol_str::{SmolStr, format_smolstr};

use crate::{
    catalog::{Field, Schema, View},
    model::{Finding, Place},
};

#[derive(Debug, PartialEq, Hash)]
pub struct Spec {
    pub provider: SmolStr,
    pub identifier: SmolStr,
    /// The name of the Secret that gets the resource's outputs.
    pub output_name: SmolStr,
    /// The resource belongs to External Resources v2, another tool.
    pub is_erv2: bool,
    pub place: Place,
    /// Another spec of the same namespace, in any account, that has the same output name.
    pub output_rival: Option<Place>,
}

#[derive(Debug, Default, PartialEq, Hash)]
pub struct Specs {
    pub all: Vec<Spec>,
    /// These are the faults that concern this account. Those of another account in the same namespace are left out.
    pub faults: Vec<Finding>,
}

/// Where the specs are written.
#[derive(Default)]
pub struct Sources<'a> {
    /// The item and the namespace's file of each of [`Specs::all`].
    pub items: Vec<(Field<'a>, Field<'a>)>,
    /// The faults of the specs that belong to External Resources v2.
    pub erv2_faults: Vec<Finding>,
}

impl Specs {
    pub fn read<'a>(view: &View<'a>, account: Field<'_>) -> (Self, Sources<'a>) {
        let mut specs = Self::default();
        let mut sources = Sources::default();
        for namespace in view.referrers(account, Schema::NAMESPACE) {
            if let Err(fault) = specs.add_namespace(namespace, account, &mut sources) {
                specs.faults.push(fault);
            }
        }
        (specs, sources)
    }

    fn add_namespace<'a>(
        &mut self,
        namespace: Field<'a>,
        account: Field<'_>,
        sources: &mut Sources<'a>,
    ) -> Result<(), Finding> {
        let is_managed = namespace.or_default::<bool>("managedExternalResources");
        let is_deleted = namespace.or_default("delete");
        if is_managed == Ok(false) || is_deleted == Ok(true) {
            return Ok(());
        }
        let blocks: Vec<Field<'_>> = namespace.or_default("externalResources")?;
        let is_ours = |block: Field<'_>| {
            // Without a `provisioner`, any reference may be the misspelt one.
            let holder = block.get("provisioner").unwrap_or(block);
            holder.descendants().filter_map(Field::reference).any(|reference| account.is_named_by(reference))
        };
        if !blocks.iter().copied().any(is_ours) {
            return Ok(());
        }
        // A switch that cannot be read is a fault only in a namespace that uses this account.
        is_managed?;
        is_deleted?;

        let mut declared = Vec::new();
        for block in blocks {
            let is_ours = is_ours(block);
            let items = match aws_items(block) {
                Ok(items) => items,
                Err(fault) => {
                    if is_ours {
                        self.faults.push(fault);
                    }
                    continue;
                }
            };
            for item in items {
                match spec(item) {
                    Ok(spec) => {
                        declared.push((spec, is_ours));
                        if is_ours {
                            sources.items.push((item, namespace));
                        }
                    }
                    Err(fault) if is_ours => {
                        let is_erv2 = item.or_default("managed_by_erv2") == Ok(true);
                        if is_erv2 { sources.erv2_faults.push(fault) } else { self.faults.push(fault) }
                    }
                    Err(_) => {}
                }
            }
        }
        let rivals = rivals(declared.iter().map(|(spec, _)| &spec.output_name));
        let places: Vec<_> =
            rivals.into_iter().map(|rival| rival.map(|index| declared[index].0.place.clone())).collect();
        for ((spec, is_ours), output_rival) in declared.into_iter().zip(places) {
            if is_ours {
                self.all.push(Spec { output_rival, ..spec });
            }
        }
        Ok(())
    }
}

/// Finds, for each key, the position of another key that is equal to it.
pub fn rivals<K: Eq + std::hash::Hash>(keys: impl Iterator<Item = K>) -> Vec<Option<usize>> {
    let mut firsts = HashMap::new();
    let mut rivals = Vec::new();
    for (index, key) in keys.enumerate() {
        let first = *firsts.entry(key).or_insert(index);
        rivals.push(None);
        if first != index {
            rivals[index] = Some(first);
            rivals[first].get_or_insert(index);
        }
    }
    rivals
}

fn aws_items(block: Field<'_>) -> Result<Vec<Field<'_>>, Finding> {
    block.required::<Field<'_>>("provisioner")?;
    if block.selects("provider", "aws")? { block.or_default("resources") } else { Ok(Vec::new()) }
}

fn spec(item: Field<'_>) -> Result<Spec, Finding> {
    let is_erv2 = item.or_default("managed_by_erv2")?;
    let provider = item.name("provider")?;
    let identifier = item.name("identifier")?;
    let given = item.optional::<SmolStr>("output_resource_name")?.filter(|name| !name.is_empty());
    let output_name = given.unwrap_or_else(|| format_smolstr!("{identifier}-{provider}"));
    Ok(Spec { provider, identifier, output_name, is_erv2, place: item.place(), output_rival: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_equal_keys_points_at_the_second_and_the_others_at_the_first() {
        for (keys, expected) in
            [("ab", vec![None, None]), ("aba", vec![Some(2), None, Some(0)]), ("aaa", vec![Some(1), Some(0), Some(0)])]
        {
            assert_eq!(rivals(keys.chars()), expected, "{keys}");
        }
    }
}
