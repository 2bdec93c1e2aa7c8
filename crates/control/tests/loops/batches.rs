//! The victims of pods that wait together, against a search through every set of pods and every choice of nodes.

use holdfast_protocol::{Action, Settings};
use holdfast_testkit::objects::*;
use holdfast_testkit::random::{Dice, clusters};
use serde_json::{Value, json};

use crate::Bench;

const APPS: [&str; 2] = ["a", "b"];

/// Budget violations, and the victims by falling priority.
type Cost = (usize, Vec<i32>);

struct Resident {
    node: usize,
    cores: u32,
    priority: i32,
    /// An index into `APPS`, or past it for a pod with no budget.
    app: usize,
}

/// Nodes that are full.
struct Puzzle {
    nodes: usize,
    residents: Vec<Resident>,
    allowed: [usize; 2],
    /// The cores of each.
    preemptors: Vec<u32>,
}

impl Puzzle {
    fn random(seed: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let nodes = dice.between(1, 3) as usize;
        let resident = |number| Resident {
            node: number % nodes,
            cores: dice.pick(&[1, 1, 2, 3, 5]),
            priority: dice.pick(&[0, 0, 1, 2]),
            app: dice.between(0, 3) as usize,
        };
        let residents = (0..4 * nodes).map(resident).collect();
        let preemptors = (0..dice.between(2, 4)).map(|_| dice.between(1, 4)).collect();
        Self { nodes, residents, preemptors, allowed: [0, 1].map(|_| dice.between(0, 2) as usize) }
    }

    fn objects(&self) -> Vec<Value> {
        let sized = |name: String, cores: u32, priority| {
            pod(&name, &cores.to_string()).with("spec.priority", priority)
        };
        let mut objects = Vec::new();
        for number in 0..self.nodes {
            let cores: u32 =
                self.residents.iter().filter(|own| own.node == number).map(|own| own.cores).sum();
            objects.push(node(&format!("n{number}"), &cores.to_string()));
        }
        for (number, Resident { node, cores, priority, app }) in self.residents.iter().enumerate() {
            let pod =
                sized(number.to_string(), *cores, *priority).label("app", APPS.get(*app).unwrap_or(&"other"));
            objects.push(pod.on(&format!("n{node}")).ready("True").with("status.phase", "Running"));
        }
        for (app, allowed) in self.allowed.iter().enumerate() {
            let healthy = self.residents.iter().filter(|own| own.app == app).count();
            let desired = healthy.saturating_sub(*allowed);
            let status =
                json!({"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": desired});
            objects.push(budget(APPS[app], "minAvailable", desired).with("status", status));
        }
        objects.extend(
            self.preemptors.iter().enumerate().map(|(number, cores)| sized(format!("p{number}"), *cores, 10)),
        );
        objects.into_iter().map(Edit::stored).collect()
    }

    fn cost(&self, victims: &[usize]) -> Cost {
        let victims = || victims.iter().map(|number| &self.residents[*number]);
        let overdraft =
            |app: usize| victims().filter(|own| own.app == app).count().saturating_sub(self.allowed[app]);
        let mut priorities: Vec<i32> = victims().map(|own| own.priority).collect();
        priorities.sort_by(|a, b| b.cmp(a));
        (overdraft(0) + overdraft(1), priorities)
    }

    fn cheapest(&self) -> Option<Cost> {
        fn fit(pods: &[u32], free: &mut [u32]) -> bool {
            let Some((cores, rest)) = pods.split_first() else { return true };
            (0..free.len()).any(|node| {
                let mut left = free.to_vec();
                left[node].checked_sub(*cores).is_some_and(|room| {
                    left[node] = room;
                    fit(rest, &mut left)
                })
            })
        }
        let all = 0..self.residents.len();
        let sets =
            (0..1_u32 << all.len()).map(|set| Vec::from_iter(all.clone().filter(|bit| set >> bit & 1 == 1)));
        let makes_room = |victims: &Vec<usize>| {
            let mut free = vec![0; self.nodes];
            victims.iter().map(|number| &self.residents[*number]).for_each(|own| free[own.node] += own.cores);
            fit(&self.preemptors, &mut free)
        };
        sets.filter(makes_room).map(|victims| self.cost(&victims)).min()
    }

    /// `None` unless every preemptor is nominated.
    fn cost_of_choice(&self, plans_together: bool) -> Option<Cost> {
        let mut settings = Settings::default();
        settings.behaviour.scheduler.plans_preemptors_together = plans_together;
        let mut bench = Bench::new(&self.objects(), settings);
        let deletes =
            bench.settle().into_iter().filter(|request| matches!(request.action, Action::Delete(_)));
        let victims: Vec<usize> = deletes.map(|request| request.target.key.name.parse().unwrap()).collect();
        let nominees = bench.pods.values().filter(|pod| pod.scheduling.nominated_node.is_some());
        (nominees.count() == self.preemptors.len()).then(|| self.cost(&victims))
    }
}

#[test]
fn the_victims_of_a_small_batch_equal_an_exhaustive_search() {
    let (mut solvable, mut better_together) = (0, 0);
    for seed in 0..clusters(300) {
        let puzzle = Puzzle::random(seed);
        let Some(cheapest) = puzzle.cheapest() else { continue };
        assert_eq!(puzzle.cost_of_choice(true).as_ref(), Some(&cheapest), "seed {seed}");
        solvable += 1;
        better_together += usize::from(puzzle.cost_of_choice(false) != Some(cheapest));
    }
    assert!(better_together > solvable / 10, "{better_together} of {solvable}");
}
