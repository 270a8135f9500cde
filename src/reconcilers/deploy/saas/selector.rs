//! Namespace selectors, such as `namespace[?@.cluster.name="prod"]`.

use serde_json::Value;

use crate::{
    catalog::{Field, FromField},
    jsonpath::{MAX_BYTES, Path, Segment, Test},
    model::Finding,
};

/// A selector matches a namespace if all of its tests hold.
pub struct Selector(Vec<Test>);

impl Selector {
    pub fn matches<E>(&self, value_at: impl Fn(&[String]) -> Result<Value, E>) -> Result<bool, E> {
        for test in &self.0 {
            if !test.holds(&value_at)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut segments = Path::parse(text)?.0.into_iter();
        if !matches!(segments.next()?, Segment::Field(name) if name == "namespace") || segments.len() == 0 {
            return None;
        }
        let mut all = Vec::new();
        for segment in segments {
            let Segment::Items(tests) = segment else { return None };
            all.extend(tests);
        }
        Some(Self(all))
    }
}

impl FromField<'_> for Selector {
    fn from_field(field: Field<'_>) -> Result<Self, Finding> {
        let text: &str = field.read()?;
        if text.len() > MAX_BYTES {
            return Err(field.invalid(&format!("is longer than the limit of {MAX_BYTES} bytes")));
        }
        Self::parse(text)
            .ok_or_else(|| field.mismatch(r#"a selector such as namespace[?@.cluster.name="prod" & @.labels.tier]"#))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    fn selects(selector: &str, namespace: &Value) -> Option<bool> {
        Selector::parse(selector)?
            .matches(|path| Ok::<_, ()>(path.iter().fold(namespace, |value, key| &value[key]).clone()))
            .ok()
    }

    #[test]
    fn the_dialect_is_that_of_jsonpath_ng() {
        let namespace =
            json!({"name": "shop-1", "labels": {"a.b/c": "x", "tier-of": "3"}, "cluster": {"internal": false}});
        for (test, expected) in [
            ("@.name='shop-1'", true),
            ("(@.name == \"shop-1\" & (labels))", true),
            ("@.name=~'^sh.p' & @.skupperSite", false),
            ("@.labels['a.b/c']=x & @.labels.\"a.b/c\"!='y'", true),
            ("@.labels.absent!='y'", false),
            ("@.labels.tier-of>2 & @.labels.tier-of='3'", true),
            ("@.cluster.internal=false][?@.cluster.internal", true),
        ] {
            assert_eq!(selects(&format!("namespace[?{test}]"), &namespace), Some(expected), "{test}");
        }
        assert_eq!(selects("$.namespace[*]", &namespace), Some(true));
        for bad in [
            "namespace",
            "cluster[*]",
            "namespace[?]",
            "namespace[?(a]",
            "namespace[?a|b]",
            "namespace[?a=~'(']",
            "namespace[?a='b]",
        ] {
            assert_eq!(selects(bad, &namespace), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn any_text_is_read_or_refused(rest in r#"([\[\]?()@.&=~!<'"\\ *]|a|1|ü){0,16}"#) {
            let namespace = json!({"a": 1});
            let bare = format!("namespace[?{rest}]");
            let rooted = format!("$.namespace[?{rest}]");
            prop_assert_eq!(selects(&bare, &namespace), selects(&rooted, &namespace));
        }

        #[test]
        fn quoted_text_survives_the_round_trip(key in "(?s).{1,9}", value in r#"(?s)(.|['"\\\]]){0,9}"#) {
            let quoted = |text: &str| format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"));
            let selector = format!("namespace[?@[{}]={}]", quoted(&key), quoted(&value));
            prop_assert_eq!(selects(&selector, &json!({&key: value})), Some(true));
            prop_assert_eq!(selects(&selector, &json!({&key: format!("{value}x")})), Some(false));
        }
    }
}
