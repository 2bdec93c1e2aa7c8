//! One action on a cluster, and what follows from it.
//!
//! A [`Question`] is checked against the input and becomes an `Action`. The `Situation` after it is compared with a
//! `Baseline`, which gives the [`Judgement`]. Where that leans on a guess, the run is repeated with the opposite one.

mod action;
mod baseline;
pub(crate) mod doubts;
mod judge;
mod outages;
mod question;
mod situation;
mod verdict;

use std::time::Duration;

use holdfast_input::{Input, InputError, Located, Step, Verb};
use holdfast_model::text::counted;
use holdfast_protocol::{Finding, Topic};

pub(crate) use self::action::Action;
use self::action::Nodes;
pub(crate) use self::baseline::Baseline;
pub(crate) use self::judge::{Rehearsal, judge};
pub use self::question::{Place, Question, Scalable};
pub(crate) use self::situation::Situation;
use crate::doubt::Doubt;
pub use crate::judgement::{Grade, Judgement, Outage};
use crate::report::Report;
use crate::simulation::{Options, Simulation};

const LOOKS_AHEAD: &str =
    "The verdict and its findings look past the end of the run, until the cluster has settled";

pub(crate) type Answer = Result<Report, WhatIfError>;

/// Why a `whatif` question has no answer.
#[derive(Debug, thiserror::Error)]
pub enum WhatIfError {
    #[error(transparent)]
    Input(#[from] InputError),
    /// It is about something that is not there, or the input has nothing to judge.
    #[error("{0}")]
    Question(String),
}

/// A cluster and an action, ready to be run with any number of seeds.
pub struct WhatIf {
    simulation: Simulation,
    pub(crate) action: Action,
    /// How much of what follows the action to show.
    duration: Option<Duration>,
}

impl WhatIf {
    pub fn new(mut input: Input, question: &Question, options: &Options) -> Result<Self, WhatIfError> {
        action::check_there_is_a_cluster(&input, question).map_err(WhatIfError::Question)?;
        let scenario = input.scenario.get_or_insert_default();
        let ignored = scenario.steps.iter().filter(|step| !is_usage(step)).count();
        if ignored > 0 || scenario.duration.is_some() || !scenario.expectations.is_empty() {
            let others = counted(ignored, "other step");
            input.assumptions.push(Topic::Scenario.assume(format!(
"Of the Scenario, only the settings and usage count: its duration, its expectations and {others} are left out"
)));
        }
        (scenario.duration, scenario.expectations) = (None, Vec::new());
        if let Question::Apply(change) = question {
            input.assumptions.extend(change.assumptions.iter().cloned());
            // As a step, it is checked like one, and usage may name what it creates.
            let verb = Verb::Apply(change.objects.iter().map(|object| object.value.clone()).collect());
            let origin = change.objects.first().map(|first| first.origin.clone());
            let value = Step { at: Duration::ZERO, verb };
            scenario.steps.splice(..0, origin.map(|origin| Located { value, origin }));
        }
        let mut simulation = Simulation::new(input, &Options { duration: None, ..options.clone() })?;
        let action = Action::new(question, &simulation.start).map_err(WhatIfError::Question)?;
        simulation.script.steps.retain(is_usage);
        simulation.script.action = Some(action.verbs());
        Ok(Self { simulation, action, duration: options.duration })
    }

    pub fn simulation(&self) -> &Simulation {
        &self.simulation
    }

    /// `play` runs for a duration, or else until the cluster settles, with the opposite guess for each doubt.
    pub(crate) fn answer(&self, play: impl Fn(Option<Duration>, &[Doubt]) -> Answer) -> Answer {
        let mut whole = doubts::settle(play(None, &[])?, |reversed| play(None, reversed))?;
        let Some(duration) = self.duration else { return Ok(whole) };
        let mut shown = Report { doubts: whole.doubts.clone(), ..play(Some(duration), &[])? };
        // Whether something lasts for good cannot be told from a run that is cut short.
        if (duration < whole.elapsed || !whole.doubts.is_empty())
            && let Some((early, last)) = shown.judgement.take().zip(whole.judgement.take())
        {
            let is_judged =
                |finding: &Finding| early.findings.contains(finding) || last.findings.contains(finding);
            shown.findings.retain(|finding| !is_judged(finding));
            shown.findings.extend(last.findings.iter().cloned());
            shown.findings.sort();
            shown.judgement = Some(last);
            shown.assumptions.push(Topic::Scenario.assume(LOOKS_AHEAD));
        }
        Ok(shown)
    }
}

fn is_usage(step: &Located<Step>) -> bool {
    matches!(step.value.verb, Verb::Usage(..))
}
