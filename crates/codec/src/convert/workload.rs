//! Deployments and the other owners of pods, in their old API versions too.

use holdfast_model::{
    ConcurrencyPolicy, CronJob, DaemonSet, Deployment, IntOrPercent, Job, Key, Kind, Meta, RollingUpdate,
    Selector, StatefulSet, Strategy, Template, Workload, digest, well_known,
};

use super::constraints::selector;
use super::pod_spec::pod_spec;
use super::{annotation_text, api_version, condition, observe_condition_times, storage};
use crate::digest::{OMITTED, digest_of};
use crate::field::Field;

const SPEC_FIELDS: &str = "replicas selector template minReadySeconds strategy revisionHistoryLimit paused \
    progressDeadlineSeconds rollbackTo serviceName podManagementPolicy updateStrategy volumeClaimTemplates ordinals \
    persistentVolumeClaimRetentionPolicy templateGeneration parallelism completions backoffLimit suspend \
    activeDeadlineSeconds backoffLimitPerIndex completionMode managedBy manualSelector maxFailedIndexes \
    podFailurePolicy podReplacementPolicy successPolicy ttlSecondsAfterFinished";

/// Those of SIGKILL and SIGTERM.
const SIGNAL_EXIT_CODES: [i32; 2] = [137, 143];

const EXTENSIONS: &str = "extensions/v1beta1";

pub(super) fn workload(kind: Kind, meta: Meta, root: Field<'_>) -> Workload {
    let spec = root.get("spec").required("a spec").with_known_keys(SPEC_FIELDS);
    observe_condition_times(root.get("status"));
    let mut template = template(spec.get("template").required("a pod template"));
    template.revision = root.get("status").get("updateRevision").word();
    let field = spec.get("selector");
    let written = match kind {
        Kind::ReplicationController => field.present().map(|labels| Selector::of_labels(&labels.labels())),
        _ => selector(field),
    };
    if written.as_ref().is_some_and(|selector| !selector.matches(&template.labels)) {
        field.fail("expected a selector that matches the labels of spec.template");
    }
    Workload {
        meta,
        selector: written.unwrap_or_else(|| Selector::of_labels(&template.labels)),
        template,
        replicas: spec.get(if kind == Kind::Job { "parallelism" } else { "replicas" }).count(),
        min_ready: spec.get("minReadySeconds").seconds().unwrap_or_default(),
        strategy: match kind {
            Kind::Deployment => Strategy::Deployment(deployment(root)),
            Kind::StatefulSet => Strategy::StatefulSet(stateful_set(root)),
            Kind::DaemonSet => Strategy::DaemonSet(DaemonSet {
                generation: annotation_text(root, "deprecated.daemonset.template.generation").map(Into::into),
                rolling: rolling_update(root).map(|settings| rolling(settings, RollingUpdate::DAEMON_SET)),
            }),
            Kind::Job => Strategy::Job(job(root)),
            Kind::ReplicationController => Strategy::ReplicationController,
            _ => Strategy::ReplicaSet,
        },
    }
}

pub(super) fn cron_job(meta: Meta, root: Field<'_>) -> Workload {
    use ConcurrencyPolicy::{Allow, Forbid, Replace};
    let spec = root.get("spec").required("a spec");
    let (job_template, policies) = (
        spec.get("jobTemplate").required("a Job template"),
        [("Allow", Allow), ("Forbid", Forbid), ("Replace", Replace)],
    );
    let cron = CronJob {
        schedule: spec.get("schedule").required("a schedule").text().unwrap_or_default(),
        time_zone: spec.get("timeZone").word(),
        concurrency: spec.get("concurrencyPolicy").choice(&policies).unwrap_or_default(),
        is_suspended: spec.get("suspend").flag(),
        job: job(job_template),
    };
    Workload { strategy: Strategy::CronJob(cron), ..workload(Kind::Job, meta, job_template) }
}

fn template(field: Field<'_>) -> Template {
    let omitted = field.get(OMITTED).text().and_then(|text| {
        u64::from_str_radix(&text, 16).ok().or_else(|| field.get(OMITTED).reject("expected a digest"))
    });
    let restarted_at = annotation_text(field, well_known::RESTARTED_AT);
    Template {
        labels: field.get("metadata").get("labels").labels(),
        spec: pod_spec(field).into(),
        node: field.get("spec").get("nodeName").word(),
        digest: digest_of(field.value) ^ omitted.unwrap_or(0),
        ..Template::default()
    }
    .restarted(restarted_at.map(|time| digest(time.as_bytes())))
}

fn rolling(settings: Field<'_>, default: RollingUpdate) -> RollingUpdate {
    settings.with_known_keys("maxSurge maxUnavailable");
    let max_surge = settings.get("maxSurge").share().unwrap_or(default.max_surge);
    let max_unavailable = settings.get("maxUnavailable").share().unwrap_or(default.max_unavailable);
    RollingUpdate { max_surge, max_unavailable }
}

fn deployment(root: Field<'_>) -> Deployment {
    let strategy = root.get("spec").get("strategy");
    let rolls = strategy.get("type").choice(&[("RollingUpdate", true), ("Recreate", false)]).unwrap_or(true);
    let one = IntOrPercent::Count(1);
    let old_default = RollingUpdate { max_surge: one, max_unavailable: one };
    let default = if api_version(root) == EXTENSIONS { old_default } else { RollingUpdate::DEPLOYMENT };
    let rolling = rolls.then(|| rolling(strategy.get("rollingUpdate"), default));
    Deployment { rolling, paused: root.get("spec").get("paused").flag(), ..Deployment::default() }
}

/// The settings under `updateStrategy`, or `None` for `OnDelete`, which was once the default.
fn rolling_update(root: Field<'_>) -> Option<Field<'_>> {
    let strategy = root.get("spec").get("updateStrategy");
    let rolls = strategy.get("type").choice(&[("RollingUpdate", true), ("OnDelete", false)]);
    let is_old = [EXTENSIONS, "apps/v1beta1"].contains(&api_version(root));
    rolls.unwrap_or(!is_old).then(|| strategy.get("rollingUpdate"))
}

fn stateful_set(root: Field<'_>) -> StatefulSet {
    let spec = root.get("spec");
    let claim = |claim: Field<'_>| {
        storage::claim(Meta::named(Key::global(&claim.get("metadata").get("name").required_word())), claim)
    };
    let policies = [("OrderedReady", false), ("Parallel", true)];
    StatefulSet {
        parallel: spec.get("podManagementPolicy").choice(&policies).unwrap_or(false),
        partition: rolling_update(root).map(|settings| settings.get("partition").count().unwrap_or(0)),
        first_ordinal: spec.get("ordinals").get("start").count().unwrap_or(0),
        claim_templates: spec.get("volumeClaimTemplates").items().map(claim).collect(),
    }
}

fn job(root: Field<'_>) -> Job {
    let (spec, status) = (root.get("spec"), root.get("status"));
    let policy = spec.get("podFailurePolicy");
    // The first rule that matches counts, and an evicted pod may end with any exit code.
    let is_on_disruption = |rule: &Field<'_>| {
        rule.get("onPodConditions").items().any(|on| on.get("type").value == "DisruptionTarget")
    };
    let does = |rule: &Field<'_>, action: &str| rule.get("action").value == action;
    let fails = |rule: &Field<'_>| does(rule, "FailJob") || does(rule, "FailIndex");
    let rules = || policy.get("rules").items();
    let deciding =
        rules().find(|rule| is_on_disruption(rule) || (fails(rule) && rule.get("onExitCodes").is_set()));
    let ignores_disruptions = rules().any(|rule| does(&rule, "Ignore") && is_on_disruption(&rule));
    let may_fail_sooner = deciding.is_some_and(|rule| fails(&rule))
        || (spec.get("backoffLimitPerIndex").is_set() && !ignores_disruptions);
    let matches_eviction = |rule: &Field<'_>| {
        let codes = rule.get("onExitCodes");
        let is_listed = |code: &i32| codes.get("values").items().any(|value| value.value == code);
        let is_in = codes.get("operator").value == "In";
        is_on_disruption(rule)
            || (codes.is_set() && SIGNAL_EXIT_CODES.iter().all(|code| is_listed(code) == is_in))
    };
    let per_index = spec.get("backoffLimitPerIndex").count::<u32>();
    let fails_when_evicted = match rules().find(matches_eviction) {
        Some(rule) if !does(&rule, "Count") => fails(&rule),
        _ => per_index == Some(0),
    };
    let waits = spec.get("podReplacementPolicy").choice(&[("TerminatingOrFailed", false), ("Failed", true)]);
    let holds_one_of = |kinds: [&str; 2]| kinds.iter().any(|kind| condition(status, kind, true).is_some());
    Job {
        completions: spec.get("completions").count().or((!spec.get("parallelism").is_set()).then_some(1)),
        backoff_limit: spec.get("backoffLimit").count().unwrap_or(if per_index.is_some() {
            i32::MAX as u32
        } else {
            6
        }),
        fails_when_evicted,
        deadline: spec.get("activeDeadlineSeconds").seconds(),
        started: status.get("startTime").time(),
        suspended: spec.get("suspend").flag(),
        waits_for_terminating: waits.unwrap_or(policy.is_set()),
        ignores_disruptions,
        may_fail_sooner,
        succeeded: status.get("succeeded").count().unwrap_or(0),
        failed: status.get("failed").count().unwrap_or(0),
        is_ending: holds_one_of(["FailureTarget", "SuccessCriteriaMet"]),
        finished: holds_one_of(["Complete", "Failed"]),
    }
}
