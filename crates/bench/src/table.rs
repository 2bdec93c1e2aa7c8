//! The figures, as a Markdown table that is printed as they come.

use std::fmt::{self, Display};

pub(crate) struct Table {
    row: &'static str,
    has_misses: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Seconds,
    Milliseconds,
    Mebibytes,
    PerSecond,
    Plain,
}

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    AtMost(f64),
    AtLeast(f64),
    None,
}

impl Unit {
    fn of(self, value: f64) -> String {
        let decimals = if value >= 100.0 || value.fract() == 0.0 { 0 } else { 1 + usize::from(value < 10.0) };
        let suffix = match self {
            Self::Seconds => " s",
            Self::Milliseconds => " ms",
            Self::Mebibytes => " MiB",
            Self::PerSecond => "/s",
            Self::Plain => "",
        };
        format!("{value:.decimals$}{suffix}")
    }
}

impl Goal {
    fn is_missed_by(self, value: f64) -> bool {
        match self {
            Self::AtMost(most) => value > most,
            Self::AtLeast(least) => value < least,
            Self::None => false,
        }
    }
}

impl Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(most) => write!(f, "at most {}", Unit::Plain.of(*most)),
            Self::AtLeast(least) => write!(f, "at least {}", Unit::Plain.of(*least)),
            Self::None => Ok(()),
        }
    }
}

impl Table {
    pub(crate) fn begin() -> Self {
        println!("| Row | Measure | holdfast | Beside it | Ratio | Goal |\n|---|---|---|---|---|---|");
        Self { row: "", has_misses: false }
    }

    pub(crate) fn begin_row(&mut self, name: &'static str) {
        self.row = name;
    }

    pub(crate) fn has_misses(&self) -> bool {
        self.has_misses
    }

    /// A figure on its own, with a goal in the same unit.
    pub(crate) fn figure(&mut self, measure: &str, unit: Unit, ours: f64, goal: Goal) {
        self.print(measure, &unit.of(ours), "", "", goal, ours);
    }

    /// The goal is for ours divided by the other's. If that was left out, there is none.
    pub(crate) fn ratio(
        &mut self,
        measure: &str,
        unit: Unit,
        ours: f64,
        other: (&str, Option<f64>),
        goal: Goal,
    ) {
        let (name, Some(theirs)) = other else { return self.figure(measure, unit, ours, Goal::None) };
        let (beside, ratio) = (format!("{name}: {}", unit.of(theirs)), ours / theirs);
        let shown = if ratio.is_finite() {
            format!("{ratio:.*}", if ratio < 0.1 { 3 } else { 2 })
        } else {
            String::new()
        };
        self.print(measure, &unit.of(ours), &beside, &shown, goal, ratio);
    }

    fn print(&mut self, measure: &str, ours: &str, beside: &str, ratio: &str, goal: Goal, judged: f64) {
        let verdict = if goal.is_missed_by(judged) { ": **missed**" } else { "" };
        self.has_misses |= !verdict.is_empty();
        println!(
            "| {} | {measure} | {ours} | {beside} | {ratio} | {goal}{verdict} |",
            std::mem::take(&mut self.row)
        );
    }
}
