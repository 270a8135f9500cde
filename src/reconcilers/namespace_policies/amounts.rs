//! What the amounts of a quota or a limit range mean beside what is live. Pure.

use serde_json::Value;

use crate::{
    k8s::{dry_run::DryRunResult, object::Object},
    model::{Code, Difference, Finding, Verb},
};

const ROUNDING_MARGIN: f64 = 1e-9;
const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("Pi", 1_125_899_906_842_624.0),
    ("Ei", 1_152_921_504_606_846_976.0),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// Reads a Kubernetes quantity. The result is rounded, so it is good only for a warning.
fn quantity(text: &str) -> Option<f64> {
    let scaled = SUFFIXES.iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, *factor)));
    let (number, factor) = scaled.unwrap_or((text, 1.0));
    number.parse::<f64>().ok().map(|number| number * factor)
}

/// Warns of each amount that a write of the quota would set below what is in use.
pub fn below_use(quota: &Object, result: &DryRunResult) -> Vec<Finding> {
    if result.action.is_none() {
        return Vec::new();
    }
    let Some(live) = &result.live else { return Vec::new() };
    let warning = |(key, hard): (&String, &Value)| {
        let hard = hard.as_str()?;
        let used = live["status"]["used"][key].as_str()?;
        let words = format!("sets `{key}` to {hard}, and {used} is in use, so no new pod will start");
        let is_below_use = quantity(hard)? * (1.0 + ROUNDING_MARGIN) < quantity(used)?;
        is_below_use.then(|| quota.finding(Code::QUOTA_BELOW_USE, words))
    };
    quota.body["spec"]["hard"].as_object().into_iter().flatten().filter_map(warning).collect()
}

/// qontract-reconcile's second write turns each amount that a limit range leaves out into 0. That is no drift.
pub fn differs_only_in_zeros(result: &DryRunResult) -> bool {
    let is_dropped_zero = |difference: &Difference| difference.old.as_deref() == Some("0") && difference.new.is_none();
    let is_update = result.is_current && result.has_verb(Verb::Update);
    is_update && result.action.iter().flat_map(|action| &action.diff).all(is_dropped_zero)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_read_with_any_suffix() {
        for (text, amount) in
            [("8192Mi", quantity("8Gi")), ("500m", Some(0.5)), ("1e3", Some(1e3)), ("2k", Some(2e3)), ("lots", None)]
        {
            assert_eq!(quantity(text), amount, "{text}");
        }
    }
}
