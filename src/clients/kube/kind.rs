//! The kinds that trueup knows without discovery.

use smol_str::SmolStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const AUTOSCALER: Self =
        Self { version: "v2", ..Self::v1("autoscaling", "HorizontalPodAutoscaler", "horizontalpodautoscalers") };
    pub const CLAIM: Self = Self::v1("", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const CONFIG_MAP: Self = Self::v1("", "ConfigMap", "configmaps");
    pub const DEFINITION: Self =
        Self::v1("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions");
    pub const DEPLOYMENT: Self = Self::v1("apps", "Deployment", "deployments");
    pub const DEPLOYMENT_CONFIG: Self = Self::v1("apps.openshift.io", "DeploymentConfig", "deploymentconfigs");
    pub const DAEMON_SET: Self = Self::v1("apps", "DaemonSet", "daemonsets");
    pub const STATEFUL_SET: Self = Self::v1("apps", "StatefulSet", "statefulsets");
    pub const CRON_JOB: Self = Self::v1("batch", "CronJob", "cronjobs");
    pub const JOB: Self = Self::v1("batch", "Job", "jobs");
    pub const POD: Self = Self::v1("", "Pod", "pods");
    pub const NAMESPACE: Self = Self::v1("", "Namespace", "namespaces");
    pub const SECRET: Self = Self::v1("", "Secret", "secrets");

    pub const fn v1(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, version: "v1", name, plural }
    }
}

/// A kind as the data names it: `Kind`, or `Kind.group`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KindName {
    pub kind: SmolStr,
    group: Option<SmolStr>,
}

impl KindName {
    pub fn parse(text: &str) -> Self {
        let without_version = text.split('/').next().unwrap_or(text);
        match without_version.split_once('.') {
            Some((kind, group)) => Self { kind: kind.into(), group: Some(group.into()) },
            None => Self { kind: without_version.into(), group: None },
        }
    }

    pub fn covers(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group.as_ref().is_none_or(|own| own == group)
    }

    /// Returns the kind without discovery, if it is one that every cluster has and most targets watch.
    pub(super) fn known(&self) -> Option<Kind> {
        let common = [Kind::SECRET, Kind::CONFIG_MAP, Kind::NAMESPACE, Kind::POD, Kind::DEPLOYMENT, Kind::DEFINITION];
        common.into_iter().find(|kind| self.covers(kind.group, kind.name))
    }
}

/// The name leaves out the group, as the data usually do, so that both share a watch.
impl From<Kind> for KindName {
    fn from(kind: Kind) -> Self {
        Self { kind: SmolStr::new_static(kind.name), group: None }
    }
}
