//! Every finding code, with what it means and how to mend it. `docs/findings.md` is made from this table.

use super::finding::Code;

pub struct CodeDoc {
    pub code: Code,
    pub meaning: &'static str,
    pub cure: &'static str,
}

macro_rules! codes {
    ($($topic:literal { $($constant:ident = $class:ident($name:literal) $meaning:literal $cure:literal;)* })*) => {
        impl Code {
            $($(#[doc = $meaning] pub const $constant: Self = Self::$class($name);)*)*

            pub const BY_TOPIC: &[(&str, &[CodeDoc])] =
                &[$(($topic, &[$(CodeDoc { code: Self::$constant, meaning: $meaning, cure: $cure }),*])),*];
        }
    };
}

codes! {
    "Any reconciler" {
        INVALID_YAML = rejection("invalid-yaml")
            "A file is not valid YAML or JSON."
            "Mend the syntax at the line that is given.";
        INVALID_DATA = rejection("invalid-data")
            "A field that is needed is missing or wrong, a value is a near miss of a known one, or a file breaks its schema."
            "Change the field as the message says.";
        UNKNOWN_KEY = rejection("unknown-key")
            "A key is a near miss of one that trueup reads there."
            "Use the spelling that the message gives.";
        BROKEN_REF = rejection("broken-ref")
            "A reference leads to a file that is absent, unreadable or of another schema."
            "Mend the path, or the file that it names.";
        NOT_ALLOWED = rejection("not-allowed")
            "The data names a host or a Vault path outside `[restrict]`."
            "Use an allowed one, or widen the setting.";
        ENDPOINT_CHANGED = rejection("endpoint-changed")
            "Unmerged data changes an address or a credential, so nothing is dialled."
            "Have a reviewer merge that change by itself, or rebase.";
        UNREACHABLE = failure("unreachable")
            "A service or a program gave a bad answer, or none."
            "Bring it back. trueup keeps trying.";
        UNAUTHORIZED = failure("unauthorized")
            "A service refused the credentials."
            "Renew them, or grant the right that the message names.";
        TIMED_OUT = failure("timed-out")
            "The run outlasted its time limit or its lease."
            "Find the slow service, or raise `worker.run_timeout`.";
        INTERNAL_ERROR = failure("internal-error")
            "trueup hit a bug."
            "Report it, with the place that the log names.";
        WORKER_DIED = rejection("worker-died")
            "Five runs in a row have ended with the death of their worker, so the task is not handed on."
            "Look for what takes the workers' memory. A push that affects the target, or `trueup retry`, runs it again.";
        PAUSED = hold("paused")
            "A pause keeps the actions back."
            "Run the `resume` command that the finding gives.";
        WAVE_WAITING = wait("wave-waiting")
            "A change replaces pods in several namespaces of the app, and has not reached this one."
            "Wait, or let it through with `trueup proceed`.";
        WAVE_HALTED = hold("wave-halted")
            "A change has failed in another namespace of the app, so it is kept from this one."
            "Push a fix, undo it with `trueup rollback --app`, or let it through with `trueup proceed`.";
        STALE_DATA = hold("stale-data")
            "`apply` would undo what has been written from newer data than its own, so it writes nothing."
            "Pull first. To go back on purpose, pass `--allow-stale`.";
        DELETIONS_HELD = hold("deletions-held")
            "The deletion brake keeps deletions back."
            "Revert the commit, or run `trueup approve`.";
        DELETIONS_COUNTING = hold("deletions-counting")
            "Deletions wait until the other targets of the push have counted theirs."
            "Mend the target that is failing, or wait. This ends after `worker.summary_deadline` at the latest.";
        NOT_READ = warning("not-read")
            "A secret is not read for unmerged data, so what it fills is not compared."
            "None. It is read after the merge.";
        HALF_ADOPTED = warning("half-adopted")
            "qontract-reconcile is switched off for only a part of the target."
            "Add the other integration to `disable.integrations`.";
        HAND_OVER_BROKEN = rejection("hand-over-broken")
            "A change leaves a target to neither tool, splits a promotion chain between them, or revives a disabled entry."
            "Do as the finding says, in the same commit.";
        NOT_REVIEWED = info("not-reviewed")
            "No report tells of this part of a change, since its reconciler is off or it affects no target."
            "If trueup runs that reconciler, list it in `enabled` of `.trueup/adoption.toml`.";
        FIGHT = warning("fight")
            "Something keeps undoing a repair, so repairs are slowed down."
            "Find the other writer, and let only one manage the object.";
        STATE_LOST = warning("state-lost")
            "The broker has lost its data."
            "Check the pauses, and approve the deletions that are now held.";
        LEFT_BEHIND = warning("left-behind")
            "A target has left the data, and what it had made lives on with nothing to manage it. It is listed until a resync finds its objects gone, or for a deploy its namespace."
            "Put the target back and delete it as the message says, or remove the objects by hand, or run `trueup dismiss`.";
        WRITING_BEGINS = info("writing-begins")
            "The change ends a target's shadowing, so trueup will write to it."
            "Check that the plan's actions are what you expect.";
        WRITING_ENDS = info("writing-ends")
            "The change shadows a target, so trueup will no longer write to it."
            "Check that qontract-reconcile takes it back, or that nothing should manage it.";
        DISABLED = info("disabled")
            "The data switches the target off."
            "Remove the switch at the line that is given, if it is not meant.";
        REMOVED = info("removed")
            "The target has left the repository. What is live stays."
            "None.";
    }
    "Any Kubernetes cluster" {
        NO_CREDENTIALS = rejection("no-credentials")
            "The cluster's file has no `serverUrl`, or no token."
            "Add them.";
        SERVER_MISMATCH = rejection("server-mismatch")
            "The token's entry in Vault names another `server`, so the token is not sent."
            "Make the entry and `serverUrl` agree.";
        VAULT_NOT_FOUND = rejection("vault-not-found")
            "A Vault path, version or field is absent or deleted."
            "Write it to Vault, or mend the reference.";
        INVALID_OBJECT = rejection("invalid-object")
            "The cluster, or a check before it, refuses the object."
            "Change the field that the message names.";
        IMMUTABLE_FIELD = rejection("immutable-field")
            "A field that cannot change differs from the live one."
            "Put the old value back, or give the object or pool a new name.";
        ADMISSION_DENIED = rejection("admission-denied")
            "An admission webhook, a policy or a quota refuses the object."
            "Meet the policy, or raise the quota.";
        UNKNOWN_KIND = rejection("unknown-kind")
            "The cluster does not serve the kind in that version."
            "Use a version that it serves, or install the definition.";
        AMBIGUOUS_KIND = rejection("ambiguous-kind")
            "Several API groups have a managed kind."
            "Write it as `Kind.group`.";
        CLUSTER_SCOPED = rejection("cluster-scoped")
            "An object belongs to no namespace, and the data does not allow that."
            "List its name in `managedResourceNames`.";
        OWNED_BY_OTHER = rejection("owned-by-other")
            "Another saas file, integration or controller manages the live object."
            "Remove it from one of the two. If the other saas file cannot be rendered or has a disabled entry, mend it or set `takeover: true`.";
        DUPLICATE_OBJECT = rejection("duplicate-object")
            "Two entries give the same object."
            "Remove or rename one.";
        WRONG_NAMESPACE = rejection("wrong-namespace")
            "An object names another namespace than its target's."
            "Remove `metadata.namespace`.";
        UNMANAGED_NAME = rejection("unmanaged-name")
            "A name is outside `managedResourceNames`."
            "Add it there.";
        DUPLICATE_NAME = rejection("duplicate-name")
            "Two entries want the same name."
            "Rename one.";
        UNMANAGED_KIND = rejection("unmanaged-kind")
            "An entry of `openshiftResources` gives an object of a type that the namespace does not manage."
            "Add the type to `managedResourceTypes`, or use the provider that is meant for it.";
        UNSUPPORTED_LOOKUP = rejection("unsupported-lookup")
            "A template calls `query`, `github`, `s3`, `s3_ls`, `url` or `sloth_alerts`."
            "Pass the value in `variables`, or leave the namespace to qontract-reconcile.";
        TEMPLATE_ERROR = rejection("template-error")
            "A Jinja template fails."
            "Mend it at the line that is given.";
        CONFLICT = failure("conflict")
            "The object changed between the read and the write."
            "None. The next run reads it again.";
        NAMESPACE_MISSING = wait("namespace-missing")
            "The namespace does not exist yet, or is being deleted."
            "Create it.";
        ADOPTED = warning("adopted")
            "Something that nobody manages any more is taken over."
            "None, if that is meant.";
        NOT_DRY_RUN = warning("not-dry-run")
            "An object could not be tried, usually because it needs something that does not exist yet."
            "None. It is checked when it is written.";
        RECREATED = warning("recreated")
            "An immutable field changes, so the object is deleted and created again."
            "Plan for the interruption. Under a full quota the replacement cannot pass its dry run, so raise the quota first.";
        DISCOVERY_INCOMPLETE = warning("discovery-incomplete")
            "An API group of the cluster does not answer."
            "Mend or remove its APIService.";
        SERVER_WARNING = warning("server-warning")
            "The cluster has a remark, such as a deprecation."
            "Do as it says.";
        NOT_RESTARTED = warning("not-restarted")
            "A workload uses something that has changed, and does not replace its pods by itself."
            "Delete its pods, or resume it.";
        RESTARTED = info("restarted")
            "A workload was restarted, because something that it uses has changed."
            "None.";
    }
    "secret-sync" {
        INVALID_SECRET = rejection("invalid-secret")
            "Kubernetes forbids the name or a key, base64 is bad, the data exceed 1 MiB, or the type lacks a key."
            "Mend the entry, or the values in Vault.";
        FOREIGN_SECRET = rejection("foreign-secret")
            "The live Secret is another integration's, or has an owner."
            "Remove that mark to hand it over, or choose another name.";
        EMPTY_SOURCE = rejection("empty-source")
            "The Vault version has no keys, and the live Secret has some."
            "Write a new version, or pin `version` to an earlier one.";
        KEY_IN_USE = rejection("key-in-use")
            "A write would drop a key, or delete a Secret, that a live workload needs."
            "Put it back until no workload uses it.";
        INVALID_OUTPUT = rejection("invalid-output")
            "A module's output is not text, or two outputs have the same name."
            "Mend the module.";
        FORBIDDEN_REFERENCE = rejection("forbidden-reference")
            "An output refers to a Vault path that its resource does not declare."
            "Declare it, or allow it in `secret_sync.reference_prefixes`.";
        OUTPUTS_PENDING = wait("outputs-pending")
            "The resource has no outputs yet."
            "Wait for its module to run.";
        OUTPUTS_STALE = wait("outputs-stale")
            "Vault's outputs are older than the live Secret."
            "Run the module again.";
        ORPHAN = warning("orphan")
            "An object stays although nothing names it, because the last entry or the key that it was made for is gone."
            "Delete it by hand if it is not needed.";
        EXTRA_KEYS = warning("extra-keys")
            "A Secret has keys that the next write will drop."
            "Add them to Vault if they are needed.";
        OUTPUT_LEFT_OUT = warning("output-left-out")
            "A module's output has no prefix, and is left out."
            "Name it `PREFIX__NAME` in the module.";
    }
    "Saas files" {
        SOURCE_NOT_FOUND = rejection("source-not-found")
            "The service's repository has no such ref or path."
            "Mend `ref` or `path`.";
        RENDER_ERROR = rejection("render-error")
            "A manifest, template or chart cannot be rendered, or exceeds a limit."
            "Mend it as the message says.";
        MISSING_PARAMETER = rejection("missing-parameter")
            "A required parameter is empty, or Vault lacks a secret one."
            "Give it a value.";
        SECRET_PATH_NOT_ALLOWED = rejection("secret-path-not-allowed")
            "A secret parameter lies outside `allowedSecretParameterPaths`."
            "Add its folder there.";
        TARGET_OUTSIDE_APP = rejection("target-outside-app")
            "The namespace belongs to another app."
            "Deploy to one of the app's own namespaces.";
        NOTHING_RENDERED = rejection("nothing-rendered")
            "The result is empty, which would prune everything."
            "Mend `path`. To remove everything, set `delete: true`.";
        IMAGE_NOT_ALLOWED = rejection("image-not-allowed")
            "An image starts with none of `imagePatterns`."
            "Add a pattern, or use another image.";
        IMAGE_BLOCKED = rejection("image-blocked")
            "The settings block the image in this environment."
            "Use another image.";
        MISSING_REFERENCE = rejection("missing-reference")
            "A pod uses a Secret or ConfigMap that would not exist. A Service's serving certificate, and the Secret of a Certificate, ExternalSecret or SealedSecret in the same deploy, count as existing."
            "Provide it, or mark the use `optional`.";
        MISSING_KEY = rejection("missing-key")
            "A pod uses a key that its Secret or ConfigMap lacks."
            "Provide it, or mark the use `optional`.";
        NOT_MANAGED = warning("not-managed")
            "A rendered object is dropped, because its type or name is not managed. So is a key of a quota that trueup does not set."
            "Add it to `managedResourceTypes`, or remove the key.";
        APPLY_DIFFERS = warning("apply-differs")
            "`oc apply` would not leave the object as it is declared. For example, list items with the same key are lost, a key that leaves `stringData` stays, or an object over 256 KiB is replaced whole."
            "Make that change by hand, or delete the object before the deploy.";
        ROLLOUT_PAUSED = warning("rollout-paused")
            "A paused Deployment does not run what was deployed."
            "Resume it.";
        NOT_PRUNED = warning("not-pruned")
            "An object is no longer rendered, and should stay."
            "Delete it by hand if it is not needed.";
        SUSPECT_PARAMETER = warning("suspect-parameter")
            "A parameter probably does not get the value that is meant. For example, `oc` silently drops the value of a parameter that is declared twice."
            "Change it as the message says.";
        UNLISTED_SOURCE = warning("unlisted-source")
            "A repository is in no app's `codeComponents`, or an image pattern names a Quay organization that has no file."
            "Add it to the app, or give the organization a file.";
        IMAGE_NOT_FOUND = rejection("image-not-found")
            "The registry has no such image. An entry that follows a branch waits for it instead."
            "Build the image, or mend its name.";
        VERSION_BLOCKED = rejection("version-blocked")
            "The commit is among the app's `blockedVersions`."
            "Deploy another commit, or take it off the list.";
        NOT_PROMOTED = wait("not-promoted")
            "The commit has not been healthy in every stage that the entry subscribes to. The plan of validation rejects it."
            "Wait for those stages, or list the commit in `hotfixVersions`.";
        SOAKING = wait("soaking")
            "The commit has not yet been healthy for `soakDays`. The plan of validation rejects it."
            "Wait until the time that the message gives.";
        GATE_UNKNOWN = wait("gate-unknown")
            "A stage that the entry subscribes to has no deploy record, or cannot be read. In a plan of validation, a stage with no record is only a warning."
            "Let trueup deploy that stage too, or bring its cluster back.";
        INVALID_RECORD = rejection("invalid-record")
            "A deploy record or its Secret cannot be parsed, or is of a later release of trueup."
            "Restore it, or upgrade trueup. Deleting it forgets the history.";
        PROMOTION_READY = info("promotion-ready")
            "A newer commit has passed the entry's gate."
            "Move the entry's `ref` to it, or let a bot do so.";
        UNKNOWN_CONFIG_HASH = warning("unknown-config-hash")
            "No release of the publisher has had the `target_config_hash` of `promotion_data`, so it is passed over."
            "None. It is most likely qontract-reconcile's, and the next promotion replaces it.";
        SLO_NOT_MET = wait("slo-not-met")
            "An SLO of the entry's `slos` is below its target or cannot be measured, so a new release waits."
            "Mend the service or the query. To deploy a fix, list its commit in the app's `hotfixVersions`.";
        UPSTREAM_UNPROVEN = wait("upstream-unproven")
            "The entry has `upstream`, and no image shows that the CI job has built this commit."
            "Tag an image with the commit, or remove `upstream`.";
        ROLLED_BACK = warning("rolled-back")
            "`trueup rollback` holds an entry at an earlier release, or a target at earlier data or an earlier version of Vault."
            "Push or write a newer one, or run `trueup rollback --release`.";
        ROLLBACK_ENDED = info("rollback-ended")
            "The data give an entry another release, which ends its rollback."
            "Nothing.";
        NO_ROLLBACK = warning("no-rollback")
            "The deploy record has no release to roll back to, so the order has ended."
            "Name one of the record's commits with `--to`, or push a fix.";
        NO_RERUN = warning("no-rerun")
            "The Job that was to run again is unknown, is still running, or belongs to a rollback."
            "Name a Job of the deploy that has ended.";
        ROLLOUT_FAILED = rejection("rollout-failed")
            "What was deployed has failed."
            "Mend the cause that the message gives, or go back to an earlier commit.";
        ROLLOUT_TIMED_OUT = rejection("rollout-timed-out")
            "A rollout has run out of time."
            "Remove the obstacle that the message names.";
        ROLLOUT_UNDER_WAY = wait("rollout-under-way")
            "A rollout is going on."
            "Wait.";
        INVALID_ANNOTATION = warning("invalid-annotation")
            "An annotation that tunes the rollout cannot be read."
            "Mend its value.";
    }
    "Access and namespace policies" {
        ACCESS_GRANTED = info("access-granted")
            "Somebody gains a right, or a namespace gets a copy of a token."
            "None, if that is meant.";
        ACCESS_REVOKED = info("access-revoked")
            "Somebody loses a right."
            "None, if that is meant.";
        ACCESS_EXPIRING = warning("access-expiring")
            "A grant ends within seven days, with its role's `expirationDate`."
            "Move the date, if the access is still needed.";
        ACCESS_LINGERS = warning("access-lingers")
            "Somebody should have lost a right, and the revocation is kept back. An unreadable `expirationDate` keeps that role's grants, a broken role keeps all of its holders' access, and an unreadable file keeps the access of those whom no readable file names."
            "Mend the file, approve the deletions, or end the pause that the report names.";
        OWN_ACCESS = warning("own-access")
            "An action takes a right from the user that trueup acts as, so it needs an approval."
            "Give trueup its rights in another way first, and then approve.";
        GRANT_IGNORED = warning("grant-ignored")
            "A role gives a right that is not made, because its place does not manage roles or its bot has no usable account."
            "Set the key that the message names.";
        ROLE_MISSING = warning("role-missing")
            "A binding names a role that the cluster lacks."
            "Mend the name, or create the role.";
        UNMANAGED_ACCESS = warning("unmanaged-access")
            "A binding that trueup does not manage gives a user a right."
            "Move the grant into a role of the data, and delete the binding.";
        QUOTA_BELOW_USE = warning("quota-below-use")
            "A quota is set below what the namespace uses, so no new pod will start."
            "Raise it, or scale down first.";
        TRAFFIC_CUT = warning("traffic-cut")
            "A network policy stops traffic that is let in today."
            "List each namespace that must get in under `networkPoliciesAllow`, the namespace itself included.";
        TRAFFIC_OPENED = warning("traffic-opened")
            "Deleting the last network policy opens the namespace to all, so it needs an approval."
            "Keep one source, or approve.";
        TOKEN_PENDING = wait("token-pending")
            "The service account to copy a token from has none yet, or does not exist."
            "Create the account. The cluster then fills the Secret that trueup asks for.";
    }
    "Crossplane compositions" {
        FUNCTION_FATAL = rejection("function-fatal")
            "A function returned a fatal result."
            "Mend the composite or the Composition.";
        REQUIREMENTS_UNSETTLED = rejection("requirements-unsettled")
            "A function still asks for more at its sixth call."
            "Make what it asks for stable.";
        COMPOSITION_NOT_FOUND = rejection("composition-not-found")
            "No Composition fits the composite. trueup tries the enforced one, `compositionRef`, `compositionSelector`, the default, and then the only one."
            "Deploy one, or mend the reference or selector.";
        COMPOSITION_AMBIGUOUS = rejection("composition-ambiguous")
            "Several Compositions fit."
            "Set `compositionRef`.";
        COMPOSITION_NOT_CHECKED = warning("composition-not-checked")
            "The pipeline was not run, for the reason that the message gives."
            "Name the function's server under `[functions]`, if that is the reason.";
        COMPOSED_VALUE_UNKNOWN = warning("composed-value-unknown")
            "A live value is kept, because its source has become unknown."
            "Check that the source still exists.";
        COMPOSED_NAMESPACE_OVERRIDDEN = warning("composed-namespace-overridden")
            "A composed object gets its composite's namespace, and not the one that it asks for."
            "Stop setting the namespace.";
        FUNCTION_WARNING = warning("function-warning")
            "A function has a warning."
            "Do as it says.";
        COMPOSED_HELD_BACK = info("composed-held-back")
            "An object is left out until a value is known."
            "None.";
        COMPOSED_USAGE = info("composed-usage")
            "A Usage says what uses what."
            "None.";
        FUNCTION_RESULT = info("function-result")
            "A function has a remark."
            "None.";
    }
    "machine-pools" {
        DUPLICATE_POOL = rejection("duplicate-pool")
            "Two pools share an `id`."
            "Rename one.";
        NO_POOLS = rejection("no-pools")
            "`machinePools` is empty."
            "List the pools, or remove the key to leave them unmanaged.";
        CLUSTER_MISMATCH = rejection("cluster-mismatch")
            "OCM and the data disagree on `product` or `hypershift`."
            "Mend the cluster's `spec`.";
        PROTECTED_POOL = rejection("protected-pool")
            "An OSD cluster would lose its pool `worker`."
            "Put it back.";
        OCM_REFUSED = rejection("ocm-refused")
            "OCM refused a write, for the reason that the message passes on."
            "Change the pool.";
        CLUSTER_NOT_FOUND = wait("cluster-not-found")
            "The organization has no such cluster yet."
            "Create it, or mend its `name`.";
        CLUSTER_NOT_READY = wait("cluster-not-ready")
            "The cluster is not `ready`."
            "Wait.";
        NEW_NODES_ONLY = warning("new-nodes-only")
            "Labels or taints change, which existing nodes may not get."
            "Replace the nodes if they need them.";
        SUBNET_IGNORED = warning("subnet-ignored")
            "A machine pool has a `subnet`, which only node pools use."
            "Remove it.";
    }
    "Terraform" {
        PROVIDER_EXCLUDED = rejection("provider-excluded")
            "The settings exclude the provider for this account."
            "Set `managed_by_erv2: true`.";
        DUPLICATE_OUTPUT_NAME = rejection("duplicate-output-name")
            "Two resources of a namespace would write the same Secret."
            "Give one its own `output_resource_name`.";
        DUPLICATE_IDENTIFIER = rejection("duplicate-identifier")
            "Two resources have the same account, provider and identifier."
            "Rename one.";
        INVALID_PLAN = rejection("invalid-plan")
            "The file is not a plan, is an errored one, or is too large."
            "Pass what `terraform show -json PLANFILE` prints.";
        UNSUPPORTED_PLAN_FORMAT = rejection("unsupported-plan-format")
            "The plan's format is not 1.x."
            "Use a Terraform that writes that format.";
        UNKNOWN_ACTION = rejection("unknown-action")
            "The plan has an action that cannot be judged."
            "Review and apply it by hand.";
        DELETION_NOT_APPROVED = rejection("deletion-not-approved")
            "The plan deletes or replaces something with no approval."
            "Add the `deletionApprovals` entry that the finding gives.";
        DELETION_PROTECTED = rejection("deletion-protected")
            "The live database has deletion protection."
            "Turn that off in a change of its own first.";
        DELETION_UNSAFE = rejection("deletion-unsafe")
            "The plan deletes something while an unreadable file or a broken reference may hide its spec or its grant."
            "Mend that file.";
        INVALID_UPGRADE = rejection("invalid-upgrade")
            "AWS offers no such engine upgrade."
            "Choose a version that it offers.";
        MAJOR_UPGRADE_NOT_ALLOWED = rejection("major-upgrade-not-allowed")
            "The upgrade is a major one."
            "Set `allow_major_version_upgrade`.";
        BLUE_GREEN_UNSUPPORTED = rejection("blue-green-unsupported")
            "The update cannot be made blue/green. That needs a major upgrade of a recent version to one that is not retired, with no replicas, no change of storage, and `rds.logical_replication` on."
            "Meet the condition that the message names.";
        NO_MODULE = rejection("no-module")
            "The settings have no module for the provider."
            "Add one under `[terraform.modules]`.";
        NO_STATE = rejection("no-state")
            "Nothing says where in S3 the account's state is."
            "Add `terraformState` to the account.";
        FOREIGN_STATE = rejection("foreign-state")
            "The state has resources outside modules, as qontract-reconcile writes it."
            "Give trueup a state of its own. Never run both on one account.";
        TERRAFORM_FAILED = failure("terraform-failed")
            "A Terraform command failed."
            "Mend what its errors name.";
        STATE_LOCKED = failure("state-locked")
            "The state is locked."
            "If no run holds it, use `force-unlock` with the id that is given.";
        NOT_PLANNED = wait("not-planned")
            "Terraform is not run for unmerged data."
            "None. It is planned after the merge.";
        INVALID_APPROVAL = warning("invalid-approval")
            "An entry of `deletionApprovals` cannot be read."
            "Mend it.";
        RESOURCE_FORGOTTEN = warning("resource-forgotten")
            "A resource leaves the state, and lives on."
            "None, if that is meant.";
    }
}

impl Code {
    /// How a finding with this code is usually mended.
    pub fn cure_of(name: &str) -> Option<&'static str> {
        let mut known = Self::BY_TOPIC.iter().flat_map(|(_, codes)| *codes);
        known.find(|known| known.code.name == name).map(|known| known.cure)
    }
}
