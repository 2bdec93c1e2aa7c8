//! Each command on uneven clusters of 100 and 1,000 nodes: how its cost grows, and how it compares with a release's.

pub(crate) mod cluster;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use holdfast_model::text::clipped;
use holdfast_testkit::objects::{Edit, deployment, pod};
use tempfile::TempDir;

use self::cluster::{Fleet, URGENT};
use crate::Bench;
use crate::cost::Cost;
use crate::table::{Goal, Unit};

pub(crate) const SIZES: [u32; 2] = [100, 1000];
pub(crate) const MAX_GROWTH: f64 = 15.0;
/// A run is cut off after so many seconds of CPU time.
const CUT_OFF: u32 = 60;
/// A run of fewer seconds than this is too noisy to stand alone.
const REPEATED_BELOW: f64 = 3.0;
/// The release is not tried on the large cluster if it takes longer than this on the small one.
const RELEASE_IS_TOO_SLOW: f64 = 1.0;

/// A title, the arguments, and the goals beside the plain drain and beside the release.
const QUESTIONS: [(&str, &str, Goal, Goal); 12] = [
    ("Drain a node", "whatif drain node/general-1 -f dump.json", Goal::None, Goal::AtMost(0.5)),
    ("The same, from YAML", "whatif drain node/general-1 -f dump.yaml", Goal::None, Goal::None),
    (
        "The same, under an autoscaler",
        "whatif drain node/general-1 -f autoscaled.json",
        SIX_DRAINS,
        Goal::None,
    ),
    ("Lose a zone", "whatif lose zone/zone-a -f dump.json", SIX_DRAINS, Goal::None),
    (
        "The same, under holdfast",
        "whatif lose zone/zone-a -f dump.json --policy holdfast",
        SIX_DRAINS,
        Goal::None,
    ),
    ("A surge of 2 pods a node", "whatif apply surge.json -f full.json", SIX_DRAINS, Goal::None),
    (
        "The same, under holdfast",
        "whatif apply surge.json -f full.json --policy holdfast",
        SIX_DRAINS,
        Goal::None,
    ),
    ("Lose a zone under an autoscaler", "whatif lose zone/zone-a -f autoscaled.json", Goal::None, Goal::None),
    ("Simulate the dump", "simulate dump.json", Goal::None, Goal::None),
    ("Simulate its manifests", "simulate manifests.json", Goal::None, Goal::None),
    ("Check", "check -f dump.json", Goal::None, Goal::None),
    ("Why", "why node/general-1 -f dump.json", Goal::None, Goal::None),
];
const SIX_DRAINS: Goal = Goal::AtMost(6.0);

pub(crate) fn run(bench: &mut Bench) {
    bench.table.figure("Seed", Unit::Plain, bench.seed as f64, Goal::None);
    let [small, large] = SIZES.map(|nodes| write_inputs(nodes, bench.seed));
    let idle = Command::new(&bench.holdfast).args(["simulate", "dump.json"]).current_dir(&small).output();
    let idle = String::from_utf8(idle.expect("a run").stdout).expect("text");
    assert!(
        idle.contains("no pod died, none is Pending"),
        "the cluster is not at rest: {}",
        clipped(&idle, 2000)
    );
    let mut plain_drain = None;
    for (title, arguments, beside_drain, beside_release) in QUESTIONS {
        let [tenth, whole] = [&small, &large].map(|folder| cpu_seconds(&bench.holdfast, folder, arguments));
        let whole = whole.unwrap_or(f64::INFINITY);
        bench.table.ratio(
            title,
            Unit::Seconds,
            whole,
            ("a tenth of the size", tenth),
            Goal::AtMost(MAX_GROWTH),
        );
        if !matches!(beside_drain, Goal::None) {
            bench.table.ratio("", Unit::Seconds, whole, ("the drain of a node", plain_drain), beside_drain);
        }
        plain_drain.get_or_insert(whole);
        if let Some(release) = &bench.release {
            let earlier = cpu_seconds(release, &small, arguments);
            let (ours, theirs) = match earlier.filter(|seconds| *seconds < RELEASE_IS_TOO_SLOW) {
                Some(_) => (Some(whole), ("the release", cpu_seconds(release, &large, arguments))),
                None => (tenth, ("the release, both at a tenth", earlier)),
            };
            bench.table.ratio("", Unit::Seconds, ours.unwrap_or(f64::INFINITY), theirs, beside_release);
        }
    }
}

/// The median of three, unless one run is long. `None` if it was cut off.
fn cpu_seconds(holdfast: &Path, folder: &TempDir, arguments: &str) -> Option<f64> {
    let run = || cpu_seconds_once(holdfast, folder, arguments);
    let first = run()?;
    if first > REPEATED_BELOW {
        return Some(first);
    }
    let mut runs = [first, run()?, run()?];
    runs.sort_by(f64::total_cmp);
    Some(runs[1])
}

fn cpu_seconds_once(holdfast: &Path, folder: &TempDir, arguments: &str) -> Option<f64> {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit -t {CUT_OFF} && exec "$0" "$@""#)]).arg(holdfast);
    let (status, cost) =
        Cost::of_run(command.args(arguments.split(' ')).current_dir(folder).stdout(Stdio::null()));
    // A verdict can be a failure or a doubt.
    assert!(matches!(status.code(), Some(0 | 1 | 3) | None), "no answer to `{arguments}`: {status}");
    assert!(
        status.code().is_some() || cost.cpu_seconds + 1.0 > CUT_OFF.into(),
        "`{arguments}` crashed: {status}"
    );
    status.code().map(|_| cost.cpu_seconds)
}

fn write_inputs(nodes: u32, seed: u64) -> TempDir {
    let folder = TempDir::new().expect("a folder");
    let file = |name: &str| BufWriter::new(File::create(folder.path().join(name)).expect("a file"));
    let usual = Fleet::usual(nodes, seed);
    for (name, fleet) in [
        ("dump.json", usual),
        ("full.json", Fleet { fill: 97, ..usual }),
        ("autoscaled.json", Fleet { is_autoscaled: true, ..usual }),
        ("manifests.json", Fleet { is_dump: false, ..usual }),
    ] {
        let (mut out, mut lead) = (file(name), r#"{"apiVersion":"v1","kind":"List","items":["#);
        fleet.each_object(&mut |object| {
            writeln!(out, "{}{object}", std::mem::replace(&mut lead, ",")).expect("room")
        });
        writeln!(out, "]}}").expect("room");
    }
    let mut yaml = file("dump.yaml");
    writeln!(yaml, "apiVersion: v1\nkind: List\nitems:").expect("room");
    usual.each_object(&mut |object| {
        write!(yaml, "{}", serde_saphyr::to_string(&[object]).expect("YAML")).expect("room")
    });
    let urgent =
        pod("surge", "2").with("spec.containers.0.resources.requests.memory", "2Gi").priority(URGENT);
    writeln!(file("surge.json"), "{}", deployment(2 * nodes, &urgent)).expect("room");
    folder
}
