//! OpenShift's kinds were once served as plain `v1`. `oc process` still gives them their group.

use serde_json::Value;

const GROUPS: [(&str, &[&str]); 12] = [
    ("apps", &["DeploymentConfig"]),
    ("route", &["Route"]),
    (
        "image",
        &[
            "Image",
            "ImageSignature",
            "ImageStream",
            "ImageStreamImage",
            "ImageStreamImport",
            "ImageStreamMapping",
            "ImageStreamTag",
        ],
    ),
    ("build", &["Build", "BuildConfig"]),
    ("authorization", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "RoleBindingRestriction"]),
    ("template", &["Template"]),
    ("project", &["Project", "ProjectRequest"]),
    ("quota", &["AppliedClusterResourceQuota", "ClusterResourceQuota"]),
    ("security", &["SecurityContextConstraints"]),
    ("network", &["ClusterNetwork", "EgressNetworkPolicy", "HostSubnet", "NetNamespace"]),
    ("user", &["Group", "Identity", "User", "UserIdentityMapping"]),
    ("oauth", &["OAuthAccessToken", "OAuthAuthorizeToken", "OAuthClient", "OAuthClientAuthorization"]),
];

pub fn add_group(object: &mut Value) {
    if object["apiVersion"] == "v1"
        && let Some((group, _)) = GROUPS.iter().find(|(_, kinds)| kinds.iter().any(|kind| object["kind"] == *kind))
    {
        object["apiVersion"] = format!("{group}.openshift.io/v1").into();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_openshifts_kinds_in_plain_v1_get_a_group() {
        for (version, kind, expected) in [
            ("v1", "Route", "route.openshift.io/v1"),
            ("v1", "Service", "v1"),
            ("example.com/v1", "Route", "example.com/v1"),
        ] {
            let mut object = serde_json::json!({"apiVersion": version, "kind": kind});
            super::add_group(&mut object);
            assert_eq!(object["apiVersion"], expected);
        }
    }
}
