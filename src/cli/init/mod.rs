//! `init`: writes an overlay with all that an installation needs, and says what is left to do.

mod credentials;
mod overlay;

use std::{
    fs::{DirBuilder, OpenOptions},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use self::overlay::Overlay;
use super::{args, exit::Exit};
use crate::{config, model::quoted, status::text};

pub fn run(arguments: &args::Init) -> Result<Exit> {
    let folder = &arguments.folder;
    // A second run would replace the passwords of a running installation.
    let is_new = !folder.exists() || folder.read_dir()?.next().is_none();
    ensure!(is_new, "{} is not empty; name a new folder", folder.display());
    let slack_hook = config::secret_variable("TRUEUP_SLACK_WEBHOOK_URL");
    let overlay = Overlay::new(arguments, slack_hook.is_some())?;
    let secrets = credentials::files(&arguments.namespace, slack_hook)?;

    for (path, content) in overlay.files() {
        write(&folder.join(path), &content, 0o644)?;
    }
    for (name, content) in secrets {
        write(&folder.join(credentials::FOLDER).join(name), &content, 0o600)?;
    }
    text::print(&what_is_left(arguments, &overlay));
    Ok(Exit::Fine)
}

fn write(path: &Path, content: &str, mode: u32) -> Result<()> {
    let write = || {
        DirBuilder::new().recursive(true).mode(0o755).create(path.parent().unwrap_or(path))?;
        OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?.write_all(content.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn what_is_left(arguments: &args::Init, overlay: &Overlay<'_>) -> String {
    let folder = quoted(&arguments.folder.to_string_lossy());
    let namespace = &arguments.namespace;
    let mut text = format!(
        "Wrote {folder}. Commit it; git ignores the passwords and keys in secrets/, so keep a copy of those elsewhere.

Let the workers log in to Vault, whose Kubernetes auth method must be enabled and configured:
  vault policy write trueup {folder}/vault-policy.hcl
  vault write auth/kubernetes/role/trueup policies=trueup bound_service_account_names=trueup bound_service_account_namespaces={namespace}
"
    );
    if overlay.uses_ssh {
        text += &format!(
            "\nPut a deploy key and the forge's host key into {folder}/secrets/, as ssh-privatekey and known_hosts.\n"
        );
    }
    text += &format!(
        "
Install trueup, and see what it still lacks:
  kubectl apply --kustomize {folder}
  kubectl --namespace {namespace} exec deployment/trueup-worker -- trueup doctor

To reach the broker from this machine:
  kubectl --namespace {namespace} port-forward service/trueup-nats 4222 &
  set -a; . {folder}/secrets/operator.env; NATS_CA={folder}/secrets/ca.crt; set +a
  trueup status

It only reports until you change the last line of {folder}/base/trueup.toml.
"
    );
    if let Some(host) = &arguments.webhook_host {
        text += &format!(
            "Point the forge's push webhook at https://{host}/webhooks/github or /webhooks/gitlab, with the TRUEUP_WEBHOOK_SECRET of \
             secrets/worker.env. The Ingress needs a certificate in the Secret trueup-ingress-tls, and its controller's \
             namespace the label trueup/client=true, unless it is OpenShift's router.\n"
        );
    }
    if !overlay.has_slack {
        text += "The notifier is off. To turn it on, add TRUEUP_SLACK_WEBHOOK_URL to secrets/notifier.env, and remove `replicas` from \
                 kustomization.yaml.\n";
    }
    text
}
