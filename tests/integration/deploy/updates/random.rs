//! After any edit an object is what a fresh creation would be, with what others have added, and stays so.

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Written,
    manifests::{self, Kind},
};
use crate::support::{
    kube::{DEFINITIONS, Kube},
    until,
};

const ROUNDS: usize = 6;
const OBJECTS_OF_EACH_KIND: usize = 3;
/// An annotation of this size fits, and a copy of it in last-applied does not.
const PADDING_BYTES: usize = 132 << 10;

#[tokio::test]
async fn an_update_ends_as_a_creation_would() {
    let seeds = std::env::var("UPDATE_SEEDS").unwrap_or_else(|_| "1".into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let kube = Kube::shared().await;
    let mut failed = Vec::new();
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        let written = Written::start(kube.namespace().await).await;
        let faults = run(&written, seed).await;
        println!("seed {seed}: {} faults\n{}", faults.len(), faults.join("\n"));
        failed.extend((!faults.is_empty()).then_some(seed));
    }
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
}

/// One object through its edits.
#[derive(Clone)]
struct Subject<'a> {
    kind: &'a Kind,
    name: String,
    manifest: Value,
    is_large: bool,
    /// Without last-applied, replicas that are no longer declared stay as they are.
    has_been_large: bool,
    has_additions: bool,
}

impl Subject<'_> {
    fn rendered(&self, name: &str) -> Value {
        let mut rendered = self.manifest.clone();
        rendered["metadata"]["name"] = name.into();
        if self.is_large {
            rendered["metadata"]["annotations"]["padding"] = "x".repeat(PADDING_BYTES).into();
        }
        rendered
    }

    fn itself(&self) -> Value {
        self.rendered(&self.name)
    }

    /// The same manifest under a name that has never been used.
    fn twin(&self, round: usize) -> Value {
        self.rendered(&format!("{}-twin-{round}", self.name))
    }

    async fn edited(&self, written: &Written, random: &mut Rng) -> Self {
        let mut next = self.clone();
        if random.u8(..6) == 0 {
            next.manifest = random.choice(&self.kind.samples).unwrap().clone();
        }
        let dry_run =
            format!("{}?dryRun=All&fieldValidation=Strict", written.collection(&self.manifest, self.kind.plural));
        for _ in 0..random.u8(1..6) {
            let edited = self.kind.edit(&next.manifest, random);
            let mut trial = edited.clone();
            trial["metadata"]["name"] = "trial".into();
            if written.namespace.kube.call(Method::POST, &dry_run, &trial).await.is_some() {
                next.manifest = edited;
            }
        }
        next.is_large ^= random.u8(..if self.is_large { 3 } else { 12 }) == 0;
        next.has_been_large |= next.is_large;
        next
    }

    /// Does what other managers do: labels it, binds a claim, and injects a container with its volume.
    async fn add_to(&mut self, written: &Written) {
        let mut live = written.live(&self.itself(), self.kind.plural).await;
        live["metadata"]["labels"]["theirs"] = "theirs".into();
        if let Some(pod) = self.kind.pod.and_then(|pointer| live.pointer_mut(pointer)) {
            let mounts = json!([{"name": "theirs", "mountPath": "/theirs"}]);
            let container = json!({"name": "theirs", "image": "proxy", "volumeMounts": mounts});
            for (list, item) in [("containers", container), ("volumes", json!({"name": "theirs"}))] {
                pod[list] = pod[list].as_array().into_iter().flatten().cloned().chain([item]).collect();
            }
        }
        if self.kind.plural == "persistentvolumeclaims" {
            live["spec"]["volumeName"] = "theirs".into();
            live["spec"]["storageClassName"] = "theirs".into();
        }
        written.edit(&self.itself(), self.kind.plural, &live).await;
        self.has_additions = true;
    }

    fn count_of_additions(&self) -> usize {
        match self.has_additions {
            false => 0,
            true if self.kind.pod.is_some() || self.kind.plural == "persistentvolumeclaims" => 3,
            true => 1,
        }
    }

    /// Without what tells two objects apart, and what the server allots.
    fn comparable(&self, mut object: Value) -> Value {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|key, _| ["labels", "annotations", "finalizers"].contains(&&**key));
        let is_bookkeeping = |key: &str| key.starts_with("qontract.") || key.starts_with("kubectl.");
        metadata["annotations"].as_object_mut().unwrap().retain(|key, _| !is_bookkeeping(key));
        if let Some(Value::Array(finalizers)) = metadata.get_mut("finalizers") {
            finalizers.sort_by_key(Value::to_string);
        }
        object["status"].take();
        if self.has_been_large && self.manifest["spec"]["replicas"].is_null() {
            object.pointer_mut("/spec/replicas").map(Value::take);
        }
        if self.kind.plural == "services" {
            let is_headless = object["spec"]["clusterIP"] == "None";
            for field in ["clusterIP", "clusterIPs", "healthCheckNodePort"] {
                object["spec"][field] = (!object["spec"][field].is_null() && !is_headless).into();
            }
            for port in object["spec"]["ports"].as_array_mut().into_iter().flatten() {
                port["nodePort"] = port["nodePort"].is_number().into();
            }
        }
        object
    }

    /// Whether the update was made. It may be refused for an immutable field, and then must have written nothing.
    fn judge(&mut self, before: &Value, after: Value, twin: Value) -> Result<bool, String> {
        if twin.is_null() {
            return Err("it cannot be created".into());
        }
        let is_untouched = after == *before;
        self.has_additions &= after["metadata"]["uid"] == before["metadata"]["uid"];
        let mut after = self.comparable(after);
        let twin = self.comparable(twin);
        let additions = take_additions(&mut after);
        if additions != self.count_of_additions() {
            return Err(format!("{additions} of {} additions are left", self.count_of_additions()));
        }
        if is_untouched && self.kind.immutable.iter().any(|pointer| after.pointer(pointer) != twin.pointer(pointer)) {
            return Ok(false);
        }
        if after != twin {
            return Err(format!("a creation differs by {}", differences("", &after, &twin).join(", ")));
        }
        Ok(true)
    }
}

/// Removes and counts what [`Subject::add_to`] has added, with each map or list that held nothing else.
fn take_additions(value: &mut Value) -> usize {
    let mut count = 0;
    let mut stays = |part: &mut Value| {
        let taken = if *part == "theirs" || part["name"] == "theirs" { None } else { Some(take_additions(part)) };
        count += taken.unwrap_or(1);
        taken.is_some_and(|taken| taken == 0 || *part != json!({}) && *part != json!([]))
    };
    match value {
        Value::Object(fields) => fields.retain(|_, part| stays(part)),
        Value::Array(list) => list.retain_mut(stays),
        _ => {}
    }
    count
}

fn differences(pointer: &str, updated: &Value, created: &Value) -> Vec<String> {
    let below = |key: &str, updated, created| differences(&format!("{pointer}/{key}"), updated, created);
    match (updated, created) {
        _ if updated == created => Vec::new(),
        (Value::Object(one), Value::Object(other)) => {
            let keys: std::collections::BTreeSet<_> = one.keys().chain(other.keys()).collect();
            keys.into_iter().flat_map(|key| below(key, &updated[key], &created[key])).collect()
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            (0..one.len()).flat_map(|index| below(&index.to_string(), &one[index], &other[index])).collect()
        }
        _ => vec![format!("{pointer}: {:.300} for {:.300}", created.to_string(), updated.to_string())],
    }
}

async fn define_widgets(written: &Written) -> String {
    let kube = &written.namespace.kube;
    let group = format!("{}.example.com", written.namespace.name);
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": manifests::widget_schema()}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    kube.create(DEFINITIONS, json!({"metadata": {"name": format!("widgets.{group}")}, "spec": spec})).await;
    let path = format!("/apis/{group}/v1/widgets");
    until("widgets", async || kube.call(Method::GET, &path, &Value::Null).await.is_some()).await;
    format!("{group}/v1")
}

/// The faults of the first round that has any.
async fn run(written: &Written, seed: u64) -> Vec<String> {
    let mut random = Rng::with_seed(seed);
    let kinds = manifests::kinds(&define_widgets(written).await);
    let mut subjects = Vec::new();
    for (kind, number) in kinds.iter().flat_map(|kind| (0..OBJECTS_OF_EACH_KIND).map(move |number| (kind, number))) {
        let manifest = random.choice(&kind.samples).unwrap().clone();
        let name = format!("{}-{number}", kind.plural);
        subjects.push(Subject { kind, name, manifest, is_large: false, has_been_large: false, has_additions: false });
    }
    let first = written.apply(&Vec::from_iter(subjects.iter().map(Subject::itself))).await;
    assert_eq!(first["status"], "applied", "{}", first["findings"]);
    for round in 0..ROUNDS {
        let faults = edit_all(written, &mut subjects, round, &mut random).await;
        if !faults.is_empty() {
            return faults;
        }
    }
    Vec::new()
}

async fn edit_all(written: &Written, subjects: &mut [Subject<'_>], round: usize, random: &mut Rng) -> Vec<String> {
    let mut edits = Vec::new();
    for subject in subjects.iter_mut() {
        if !subject.has_additions && random.u8(..6) == 0 {
            subject.add_to(written).await;
        }
        let before = written.live(&subject.itself(), subject.kind.plural).await;
        edits.push((subject.edited(written, random).await, before));
    }
    let twins = Vec::from_iter(edits.iter().map(|(edited, _)| edited.twin(round)));
    let with_twins = |objects: Vec<Value>| [objects, twins.clone()].concat();
    let report = written.apply(&with_twins(edits.iter().map(|(edited, _)| edited.itself()).collect())).await;

    let mut faults = Vec::new();
    for ((subject, (mut edited, before)), twin) in subjects.iter_mut().zip(edits).zip(&twins) {
        let plural = subject.kind.plural;
        let after = written.live(&edited.itself(), plural).await;
        let is_its_own = |finding: &&Value| finding["message"].as_str().unwrap().contains(&subject.name);
        let findings = Value::from_iter(report["findings"].as_array().unwrap().iter().filter(is_its_own).cloned());
        let is_refused = findings.as_array().unwrap().iter().any(|finding| finding["severity"] == "error");
        match edited.judge(&before, after, written.live(twin, plural).await) {
            Ok(true) if !is_refused => *subject = edited,
            Ok(false) if is_refused => {}
            verdict => faults.push(format!(
                "round {round}, {}: {verdict:?} {findings}\nfrom {} (large: {})\nto   {} (large: {})",
                subject.name, subject.manifest, subject.is_large, edited.manifest, edited.is_large
            )),
        }
    }
    if faults.is_empty() {
        let again = written.apply(&with_twins(subjects.iter().map(Subject::itself).collect())).await;
        if again["status"] != "in-sync" {
            faults.push(format!("round {round}: the next run has {} {}", again["actions"], again["findings"]));
        }
    }
    for (subject, twin) in subjects.iter().zip(&twins) {
        written.call(Method::PATCH, twin, subject.kind.plural, &json!({"metadata": {"finalizers": null}})).await;
        written.call(Method::DELETE, twin, subject.kind.plural, &Value::Null).await;
    }
    faults
}
