//! Good and bad parameters and rotations of an app in four namespaces, and what an outsider sees of them.

use std::{collections::BTreeSet, sync::Arc};

use reqwest::Method;
use serde_json::json;

use crate::support::{
    fleet::{Fleet, SECRET_PATH, WRONG},
    kube::Kube,
    site::Site,
    until,
};

const KINDS: [&str; 2] = ["parameter", "secret"];

pub struct Changes {
    pub fleet: Fleet,
    /// The newest value of each of [`KINDS`].
    newest: [String; 2],
    count: u32,
    pub breaches: BTreeSet<String>,
}

impl Changes {
    pub async fn new(site: &Site, kube: &Arc<Kube>) -> Self {
        Self {
            fleet: Fleet::new(site, kube).await,
            newest: ["0".into(), "0".into()],
            count: 0,
            breaches: BTreeSet::new(),
        }
    }

    pub async fn stir(&mut self, site: &Site, random: &mut fastrand::Rng) {
        match (random.usize(..2), random.u8(..12)) {
            (kind, 0) => self.change(site, kind, "good").await,
            (kind, 1..4) if self.is_stage_well().await => self.change(site, kind, WRONG).await,
            _ => {}
        }
    }

    /// A stage that is failing already proves nothing, so a bad change would rightly pass it.
    async fn is_stage_well(&self) -> bool {
        for (kind, newest) in KINDS.iter().zip(&self.newest) {
            if newest.contains(WRONG) || self.fleet.has(kind).await[0] != *newest {
                return false;
            }
        }
        self.fleet.is_healthy().await
    }

    /// A sealed Vault takes none.
    async fn change(&mut self, site: &Site, kind: usize, quality: &str) {
        self.count += 1;
        let value = format!("{quality}{}", self.count);
        let path = format!("secret/data/{SECRET_PATH}");
        match KINDS[kind] {
            "parameter" => Fleet::set_parameter(site, &value),
            _ if site.vault.call(Method::POST, &path, json!({"data": Fleet::secret(&value)})).await.is_some() => {}
            _ => return,
        }
        self.newest[kind] = value;
    }

    /// Replaces what is wrong.
    pub async fn finish(&mut self, site: &Site) {
        for kind in 0..KINDS.len() {
            while self.newest[kind].contains(WRONG) {
                self.change(site, kind, "good").await;
            }
        }
    }

    pub async fn look(&mut self) {
        for kind in KINDS {
            let production = self.fleet.has(kind).await.split_off(1);
            let wrong = production.iter().filter(|value| value.contains(WRONG));
            self.breaches.extend(wrong.map(|value| format!("the {kind} {value} has reached a later wave")));
        }
    }

    pub async fn unsettled(&mut self) -> Vec<String> {
        self.look().await;
        let mut open = Vec::new();
        for (kind, newest) in KINDS.iter().zip(&self.newest) {
            let found = self.fleet.has(kind).await;
            let is_everywhere = found.iter().all(|value| value == newest);
            open.extend((!is_everywhere).then(|| format!("the {kind} {newest} has not ended everywhere: {found:?}")));
        }
        open.extend((!self.fleet.is_healthy().await).then(|| "some pods are not healthy".into()));
        open
    }
}

#[tokio::test]
async fn the_checks_notice_a_change_that_is_stuck_and_one_that_is_let_through() {
    let namespace = Kube::start().await.namespace().await;
    let site = Site { only: vec!["secret-sync", "resources", "deploy"], ..Site::on(&namespace).await };
    let registry = crate::support::registry::Registry::serving(&site).await;
    registry.build("1").await;
    site.also_configure("waves.bake = '1h'\n");
    let mut changes = Changes::new(&site, &namespace.kube).await;
    site.repo.commit();
    let mut served = site.served(1).await;
    until("the first release", async || changes.unsettled().await.is_empty()).await;

    changes.change(&served.site, 0, WRONG).await;
    served.push().await;
    served.bot.hears("waves.till", json!({"turn": "halted"})).await;
    assert!(changes.unsettled().await[0].contains("has not ended everywhere") && changes.breaches.is_empty());
    served.command("proceed --app till --reason test").await;
    changes.fleet.comes_to_have("parameter", "wrong1 wrong1 wrong1 wrong1").await;
    changes.look().await;
    assert_eq!(Vec::from_iter(changes.breaches), ["the parameter wrong1 has reached a later wave"]);
}
