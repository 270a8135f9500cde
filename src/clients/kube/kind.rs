//! The kinds that trueup knows without discovery.

use kube::api::ApiResource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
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

    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &kube::api::GroupVersionKind::gvk(self.group, self.version, self.name),
            self.plural,
        )
    }
}
