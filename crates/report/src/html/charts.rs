//! The charts of a run. One that there are no data for is left out.

use holdfast_ledger::Record;
use holdfast_model::{Kind, Time, format_duration};
use holdfast_protocol::{Cause, Disruption, Policy};
use holdfast_sim::{Footprint, Steps};

use crate::html::axis::Axis;
use crate::html::outcome::Outcome;
use crate::html::plot::{Chart, Series, Stroke, Unit};
use crate::html::run::{History, PodCount};

pub(crate) type ChartFn = fn(&Outcome, &Axis) -> Option<Chart>;

pub(crate) const ALL: [ChartFn; 4] = [
    ready_pods,
    evictions,
    |outcome, _| footprint(outcome, "CPU", Unit::Millicores, 0),
    |outcome, _| footprint(outcome, "Memory", Unit::Bytes, 1),
];

fn series<T>(name: &'static str, stroke: Stroke, steps: &[(Time, T)], value: impl Fn(&T) -> f64) -> Series {
    Series { name, stroke, values: steps.iter().map(|(at, step)| (*at, value(step))).collect() }
}

fn ready_pods(outcome: &Outcome, axis: &Axis) -> Option<Chart> {
    let history @ History { total, end, .. } = outcome.history.as_ref()?;
    let (_, last) =
        if total.iter().any(|(_, count)| count.wanted > 0) { total.last()? } else { return None };
    let worst = match history.greatest_shortfall() {
        Some((at, PodCount { ready, wanted })) => {
            format!("At worst {ready} of {wanted}, at {}", axis.text(at))
        }
        None => "Never short".to_owned(),
    };
    Some(Chart {
        title: "Ready pods".to_owned(),
        caption: format!("{worst}. At the end {} of {}.", last.ready, last.wanted),
        unit: Unit::Pods,
        series: vec![
            series("wanted", Stroke::Baseline, total, |count| count.wanted as f64),
            series("ready", Stroke::Main, total, |count| count.ready as f64),
        ],
        end: *end,
    })
}

/// Whether the gate would count it against the limit. Daemons that go with their node do not count.
fn is_eviction(Disruption { subject, attribution, .. }: &Disruption) -> bool {
    let is_daemon = subject.owners.iter().any(|owner| owner.starts_with("DaemonSet/"));
    match attribution.cause {
        _ if subject.kind != Kind::Pod => false,
        Cause::Preemption | Cause::Taint | Cause::Resize | Cause::Eviction => true,
        Cause::ScaleDown | Cause::ZoneRebalance | Cause::Cloud => !is_daemon,
        _ => false,
    }
}

/// How many of the disruptions that `counts` picks lie in the window that ends at each moment.
fn in_window(deaths: &[Record], history: &History, counts: impl Fn(&Disruption) -> bool) -> Steps<usize> {
    let window = |at: Time| history.allowance(at).map(|limit| limit.per);
    let times =
        deaths.iter().map(|record| &record.disruption).filter(|death| counts(death)).map(|death| death.at);
    let mut changes: Vec<(Time, isize)> =
        times.flat_map(|at| [(at, 1), (at + window(at).unwrap_or_default(), -1)]).collect();
    changes.retain(|(at, _)| *at <= history.end);
    changes.sort_unstable();
    let mut steps = vec![(history.began, 0_usize)];
    let mut count = 0;
    for at_once in changes.chunk_by(|a, b| a.0 == b.0) {
        count += at_once.iter().map(|(_, change)| change).sum::<isize>();
        debug_assert!(count >= 0, "a disruption leaves the window only after it has entered it");
        steps.push((at_once[0].0, count.unsigned_abs()));
    }
    steps
}

fn evictions(outcome: &Outcome, axis: &Axis) -> Option<Chart> {
    let history = outcome.history.as_ref()?;
    let limits = &history.metrics.limit;
    let (_, last) = limits.last()?;
    let can_wait = |death: &Disruption| matches!(death.attribution.cause, Cause::Resize | Cause::ScaleDown);
    let all = in_window(&outcome.deaths, history, is_eviction);
    let paced = in_window(&outcome.deaths, history, |death| is_eviction(death) && can_wait(death));
    let (at, most) = all.iter().rev().max_by_key(|(_, count)| *count)?;
    let peak =
        if *most == 0 { "None.".to_owned() } else { format!("At most {most}, at {}.", axis.text(*at)) };
    let allowed = if *most == 0 { last.pods } else { history.allowance(*at)?.pods };
    let meaning = match outcome.policy {
        Some(Policy::Stock) => format!("Stock has no limit; holdfast's would be {allowed}."),
        _ => format!("The limit is {allowed}, and only resizes and scale-downs wait for it."),
    };
    let mut series = vec![
        series("limit", Stroke::Baseline, limits, |limit| limit.pods as f64),
        series("all evictions", Stroke::Main, &all, |count| *count as f64),
        series("resizes and scale-downs", Stroke::Second, &paced, |count| *count as f64),
    ];
    series.truncate(if paced.len() > 1 && paced != all { 3 } else { 2 });
    Some(Chart {
        title: format!("Evictions in the last {}", format_duration(last.per)),
        caption: format!("{peak} {meaning}"),
        unit: Unit::Pods,
        series,
        end: history.end,
    })
}

/// `resource` is an index into `SIZED`.
fn footprint(outcome: &Outcome, name: &str, unit: Unit, resource: usize) -> Option<Chart> {
    let History { metrics, end, .. } = outcome.history.as_ref()?;
    let steps = &metrics.footprint;
    let requested = |usage: &[Footprint; 2]| usage[resource].requested as f64;
    let used = |usage: &[Footprint; 2]| usage[resource].used as f64;
    let (_, last) =
        if steps.iter().any(|(_, usage)| used(usage) > 0.0) { steps.last()? } else { return None };
    Some(Chart {
        title: format!("{name}: requests against use"),
        caption: format!(
            "At the end {} requested and {} used, by the running containers whose use is known.",
            unit.text(requested(last)),
            unit.text(used(last))
        ),
        unit,
        series: vec![
            series("requested", Stroke::Baseline, steps, requested),
            series("used", Stroke::Main, steps, used),
        ],
        end: *end,
    })
}
