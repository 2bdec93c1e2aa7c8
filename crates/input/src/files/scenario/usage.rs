//! The `usage` step.

use std::time::Duration;

use holdfast_codec::field::Field;
use holdfast_model::vertical::SIZED;
use holdfast_model::{Name, Resource};

use crate::files::trace::{Curve, Series, Traces};
use crate::files::{InputError, Origin};

pub(super) const USAGE_FIELDS: &str = "container cpu memory ephemeral-storage trace series total startup";

/// What each pod of a target uses, in times that count from the step.
#[derive(Clone, Debug)]
pub struct Usage {
    /// `None` for the pod as a whole.
    pub container: Option<Name>,
    pub curves: Vec<(Resource, Curve)>,
    /// The curves are a load that the ready pods share.
    pub is_total: bool,
    pub startup: Option<Startup>,
}

/// The least that a new pod uses at first.
#[derive(Clone, Debug)]
pub struct Startup {
    pub lasts: Duration,
    pub curves: Vec<(Resource, Curve)>,
}

fn steady_curve(holder: Field<'_>, resource: Resource) -> Option<(Resource, Curve)> {
    let amount = resource.amount_of(holder.get(resource.name()).quantity()?);
    Some((resource, Curve::from([(Duration::ZERO, amount)])))
}

fn steady_curves(holder: Field<'_>) -> Vec<(Resource, Curve)> {
    SIZED.into_iter().filter_map(|resource| steady_curve(holder, resource)).collect()
}

fn startup(field: Field<'_>) -> Option<Startup> {
    let curves = steady_curves(field.present()?.only("cpu memory for"));
    if curves.is_empty() {
        field.fail("expected cpu or memory or both");
    }
    Some(Startup { lasts: field.get("for").required("a time such as 5m").duration()?, curves })
}

pub(super) fn usage(step: Field<'_>, origin: &Origin, traces: &mut Traces) -> Result<Usage, InputError> {
    let mut curves = steady_curves(step);
    let (trace, series) = (step.get("trace"), step.get("series"));
    let (storage, is_traced) =
        (steady_curve(step, Resource::EphemeralStorage), trace.is_set() || series.is_set());
    if is_traced != curves.is_empty() && (is_traced || storage.is_none()) {
        step.fail("expected either cpu or memory or both, or else trace and series; ephemeral-storage goes with either, or alone");
    } else if is_traced
        && let Some(file) = trace.required("the path of a CSV file").text()
        && let Some(name) = series.required("the name of a series in the trace").text()
    {
        let Series { cpu, memory } = traces.series(&file, &name, origin)?;
        curves = vec![(Resource::Cpu, cpu), (Resource::Memory, memory)];
    }
    curves.extend(storage);
    let (container, is_total) = (step.get("container").word(), step.get("total").flag());
    Ok(Usage { container, curves, is_total, startup: startup(step.get("startup")) })
}
