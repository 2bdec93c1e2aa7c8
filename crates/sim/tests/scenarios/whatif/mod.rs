//! One action on a cluster that has settled.

mod blame;
mod changes;
mod drains;
mod dumps;
mod kinds;
mod losses;
mod questions;
mod unknown;

use std::num::NonZero;

use holdfast_protocol::Severity;
use holdfast_sim::whatif::{Grade, Judgement, Question, WhatIf, WhatIfError};

use super::*;

fn drain(targets: &str) -> Question {
    drain_by(1, targets)
}

fn drain_by(parallelism: usize, targets: &str) -> Question {
    let places = targets.split(' ').map(|target| target.parse().unwrap()).collect();
    Question::Drain { places, parallelism: NonZero::new(parallelism).unwrap() }
}

fn lose(target: &str) -> Question {
    Question::Lose(vec![target.parse().unwrap()])
}

fn apply(objects: impl IntoIterator<Item = Value>) -> Question {
    Question::Apply(read_text("change.json", &Value::from_iter(objects).to_string()).unwrap().into())
}

fn scale(target: &str, replicas: u32) -> Question {
    Question::Scale { target: target.parse().unwrap(), namespace: None, replicas }
}

/// Of `replicas` pods that each need a node of their own.
fn apart(kind: &str, name: &str, replicas: u32) -> Value {
    let terms = json!([{"topologyKey": HOSTNAME, "labelSelector": app(name)}]);
    let rule = "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution";
    workload(kind, &pod(name, "1").with(rule, terms)).with("spec.replicas", replicas)
}

/// A Deployment whose one pod starts on n1, if that is there.
fn lone_on_n1(name: &str) -> Value {
    let n1 = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["n1"]}]});
    let rule = "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution";
    deployment(1, &pod(name, "1").with(rule, json!([{"weight": 100, "preference": n1}])))
}

impl Play {
    fn what_if(&self, question: &Question) -> Result<WhatIf, WhatIfError> {
        let options = Options { policy: Policy::Stock, ..self.options.clone() };
        WhatIf::new(read_text("test.json", &self.text())?, question, &options)
    }

    pub(super) fn try_asking(&self, question: &Question) -> Result<Report, WhatIfError> {
        self.what_if(question)?.run(0)
    }

    #[track_caller]
    fn ask(&self, question: &Question) -> Report {
        let report = self.try_asking(question).unwrap();
        println!("{}\n{:#?}", report.judged().verdict, report.findings);
        assert_eq!(report.has_failed(), report.judged().grade == Grade::Failed);
        report
    }

    #[track_caller]
    fn refusal(&self, question: &Question) -> String {
        self.try_asking(question).map(drop).unwrap_err().to_string()
    }
}

trait Judged {
    fn judged(&self) -> &Judgement;
    /// Each as `rule object`, separated by commas.
    fn faults(&self) -> String;

    fn says(&self, text: &str) -> bool {
        self.judged().verdict.contains(text)
    }

    fn drain_seconds(&self) -> Option<u64> {
        self.judged().drained_after.map(|time| time.as_secs())
    }
}

impl Judged for Report {
    fn judged(&self) -> &Judgement {
        self.judgement.as_ref().unwrap()
    }

    fn faults(&self) -> String {
        let errors = self.findings.iter().filter(|own| own.severity == Severity::Error);
        errors.map(|own| format!("{} {}", own.rule.name(), own.object)).collect::<Vec<_>>().join(", ")
    }
}
