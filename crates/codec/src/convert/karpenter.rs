//! NodePools and NodeClaims.

use std::sync::Arc;
use std::time::Duration;

use holdfast_model::karpenter::{
    ClaimSpec, ClaimStage, Consolidation, ConsolidationPolicy, DO_NOT_DISRUPT, DisruptionReason, NodeBudget,
    NodeClaim, NodeClassReference, NodePool, OPT_IN, OPT_IN_AFTER, TEMPLATE_HASH,
};
use holdfast_model::{IntOrPercent, Labels, Meta, Name, Requirement, Schedule, SelectorOperator, Time};

use super::node::taints;
use super::{annotation, annotation_text, condition, constraints};
use crate::field::Field;

const NEVER: &str = "Never";
const DEFAULT_EXPIRY: Duration = Duration::from_secs(720 * 3600);
const CLAIM_FIELDS: &str =
    "requirements taints startupTaints nodeClassRef expireAfter terminationGracePeriod";
const BUDGET_FIELDS: &str = "nodes reasons schedule duration";

/// A pool with a value that is not understood still counts for its weight and its limits, but is not planned.
pub(super) fn node_pool(meta: Meta, root: Field<'_>) -> NodePool {
    let mut pool = as_karpenter_reads_it(meta, root);
    let opt_in = root.apart(|root| {
        let after = annotation(root, OPT_IN_AFTER).duration().unwrap_or_default();
        policy(annotation(root, OPT_IN)).map(|policy| Consolidation { policy, after })
    });
    let asked = Consolidation { policy: ConsolidationPolicy::WhenEmpty, after: Duration::ZERO };
    pool.opt_in = opt_in.clone().unwrap_or(annotation(root, OPT_IN).is_set().then_some(asked));
    let problem =
        opt_in.err().or_else(|| root.apart(|root| as_karpenter_reads_it(Meta::default(), root)).err());
    pool.unsupported = pool.unsupported.or(problem.map(|problem| problem.to_string().into()));
    pool
}

fn as_karpenter_reads_it(meta: Meta, root: Field<'_>) -> NodePool {
    let spec =
        root.get("spec").required("a spec").with_known_keys("template disruption limits weight replicas");
    let (template, disruption) = (spec.get("template"), spec.get("disruption"));
    disruption.with_known_keys("consolidationPolicy consolidateAfter budgets");
    let (policy_field, budgets) = (disruption.get("consolidationPolicy"), disruption.get("budgets"));
    let own = policy(policy_field).unwrap_or(ConsolidationPolicy::WhenEmptyOrUnderutilized);
    NodePool {
        meta,
        labels: template.get("metadata").get("labels").labels(),
        annotations: template.get("metadata").get("annotations").labels(),
        spec: Arc::new(claim_spec(template.get("spec").with_known_keys(CLAIM_FIELDS))),
        template_hash: annotations(root, &TEMPLATE_HASH),
        weight: spec.get("weight").count().unwrap_or(0),
        limits: spec.get("limits").resources(),
        consolidation: or_never(disruption.get("consolidateAfter"), Duration::ZERO)
            .map(|after| Consolidation { policy: own, after }),
        opt_in: None,
        budgets: if budgets.is_set() { budgets.list(budget) } else { vec![NodeBudget::default()] },
        is_unready: condition(root.get("status"), "Ready", false).is_some(),
        is_static: spec.get("replicas").is_set(),
        unsupported: unsupported(spec),
    }
}

/// A NodeClaim of holdfast's copies the template, so it must know all that is in there.
fn unsupported(spec: Field<'_>) -> Option<Name> {
    let template = spec.get("template").get("spec");
    let wants_variety = |requirement: Field<'_>| requirement.get("minValues").count::<u32>() > Some(1);
    if template.get("requirements").items().any(wants_variety) {
        return Some(Name::new_static("it has minValues, and holdfast asks for one instance type at a time"));
    }
    let (unknown, _) =
        template.entries().find(|(key, _)| CLAIM_FIELDS.split(' ').all(|known| known != *key))?;
    Some(format!("holdfast does not know its field spec.template.spec.{unknown}").into())
}

pub(super) fn node_claim(meta: Meta, root: Field<'_>) -> NodeClaim {
    let status = root.get("status");
    super::observe_condition_times(status);
    let has = |kind| condition(status, kind, true);
    let provider_id = status.get("providerID").word();
    NodeClaim {
        meta,
        annotations: annotations(root, &[DO_NOT_DISRUPT]),
        spec: Arc::new(claim_spec(root.get("spec"))),
        stage: match has("Initialized") {
            Some(_) => ClaimStage::Initialized,
            None if provider_id.is_some() => ClaimStage::Launched,
            None => ClaimStage::Created,
        },
        provider_id,
        capacity: status.get("capacity").resources(),
        allocatable: status.get("allocatable").resources(),
        drift: has("Drifted").map(|drifted| drifted.get("reason").word().unwrap_or_default()),
    }
}

fn annotations(root: Field<'_>, keys: &[&'static str]) -> Labels {
    keys.iter().filter_map(|key| Some((*key, annotation_text(root, key)?))).collect()
}

fn claim_spec(spec: Field<'_>) -> ClaimSpec {
    let [group, kind, name] =
        ["group", "kind", "name"].map(|key| spec.get("nodeClassRef").get(key).word().unwrap_or_default());
    ClaimSpec {
        requirements: spec.get("requirements").items().map(requirement).collect(),
        taints: taints(spec.get("taints")),
        startup_taints: taints(spec.get("startupTaints")),
        node_class: NodeClassReference { group, kind, name },
        expire_after: or_never(spec.get("expireAfter"), DEFAULT_EXPIRY),
        termination_grace: spec.get("terminationGracePeriod").duration(),
    }
}

fn requirement(field: Field<'_>) -> Requirement {
    field.with_known_keys("key operator values minValues");
    let bound = || {
        let bound = field.get("values").words().concat().parse::<i32>().ok();
        bound.or_else(|| field.get("values").reject("expected one whole number")).map_or(0, i64::from)
    };
    let test = match field.get("operator").value.as_str() {
        Some("Gte") => SelectorOperator::GreaterThan(bound() - 1),
        Some("Lte") => SelectorOperator::LessThan(bound() + 1),
        _ => constraints::test(field),
    };
    Requirement { key: field.get("key").required_word(), test }
}

fn policy(field: Field<'_>) -> Option<ConsolidationPolicy> {
    field.choice(&Vec::from_iter(ConsolidationPolicy::ALL.iter().map(|policy| (policy.name(), *policy))))
}

fn or_never(field: Field<'_>, default: Duration) -> Option<Duration> {
    (field.value != NEVER).then(|| field.duration().unwrap_or(default))
}

fn budget(field: Field<'_>) -> NodeBudget {
    let (nodes, schedule) = (field.with_known_keys(BUDGET_FIELDS).get("nodes"), field.get("schedule"));
    let reasons = Vec::from_iter(DisruptionReason::ALL.iter().map(|reason| (reason.name(), *reason)));
    let window = schedule.text().map(|written| {
        let duration = field.get("duration").required("a duration beside the schedule").duration();
        (Schedule::new(&written, None), duration.unwrap_or_default())
    });
    if window.as_ref().is_some_and(|(schedule, _)| schedule.after(Time::default()).is_none()) {
        schedule.note("it is not understood, so the budget allows nothing");
    }
    // Karpenter takes a count only as text.
    let count = nodes.value.as_str().and_then(|text| text.parse().ok()).map(IntOrPercent::Count);
    NodeBudget {
        nodes: count.or_else(|| nodes.share()).unwrap_or(NodeBudget::default().nodes),
        reasons: field.get("reasons").items().filter_map(|reason| reason.choice(&reasons)).collect(),
        window,
    }
}
