//! Two stand-ins for AWS on loopback: [`Moto`], and [`Aws`] for what moto lacks.

mod account;
mod actions;
mod moto;
mod server;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use jiff::{SignedDuration, Timestamp};
use tokio::runtime::Runtime;

use self::account::{Account, Hook};
pub use self::moto::Moto;
use self::server::State;

pub const REGION: &str = "us-east-1";
/// Both the id of the access key and its secret.
pub const KEY: &str = "testing";

/// A group as it is created. Its first instances are dealt round its zones.
#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub min: usize,
    pub max: usize,
    pub desired: usize,
    pub zones: Vec<String>,
    pub tags: Vec<(String, String)>,
    /// [`Aws`] knows m5.xlarge (4 CPUs and 16 GiB), and m6g.large (2 and 8, ARM) and g4dn.xlarge (4, 16 and a GPU).
    pub instance_type: String,
    pub launch: Launch,
    /// Processes, such as `AZRebalance`.
    pub suspended: Vec<String>,
    /// `NewInstancesProtectedFromScaleIn`.
    pub protects_new_instances: bool,
    /// It has a warm pool with `ReuseOnScaleIn`. A test moves the instances there and back.
    pub reuses_instances: bool,
}

/// Where a group has its instance type. A template or a configuration has the group's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    Template,
    Configuration,
    /// A mixed instances policy, whose overrides have these types and weights.
    Mixed(Vec<(&'static str, u32)>),
}

impl Group {
    /// From 0 to 10 instances of m5.xlarge, in us-east-1a.
    pub fn new(name: &str, desired: usize) -> Self {
        Self {
            name: name.to_owned(),
            min: 0,
            max: 10,
            desired,
            zones: vec![format!("{REGION}a")],
            tags: Vec::new(),
            instance_type: "m5.xlarge".to_owned(),
            launch: Launch::Template,
            suspended: Vec::new(),
            protects_new_instances: false,
            reuses_instances: false,
        }
    }

    /// `"ab"` for us-east-1a and us-east-1b.
    pub fn in_zones(self, letters: &str) -> Self {
        Self { zones: letters.chars().map(|letter| format!("{REGION}{letter}")).collect(), ..self }
    }

    pub fn tagged(mut self, key: &str, value: &str) -> Self {
        self.tags.push((key.to_owned(), value.to_owned()));
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct Machine {
    #[serde(rename = "InstanceId")]
    pub id: String,
    #[serde(rename = "AvailabilityZone")]
    pub zone: String,
    /// Such as `InService`, `Terminating:Wait` or `Terminating`.
    #[serde(rename = "LifecycleState")]
    pub state: String,
    #[serde(rename = "ProtectedFromScaleIn")]
    pub is_protected: bool,
}

impl Machine {
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    fn is_in_service(&self) -> bool {
        self.state == "InService"
    }
}

/// Why a group loses an instance that holdfast did not ask it to terminate.
#[derive(Clone, Copy, Debug)]
pub enum Loss<'a> {
    HealthCheck,
    Spot,
    InstanceRefresh,
    /// Somebody else calls `TerminateInstanceInAutoScalingGroup`.
    Request {
        shrinks: bool,
    },
    /// With this as the activity's `Cause`.
    Other(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Throttle,
    Deny,
    ServerError,
    /// The call takes effect, and the connection is closed with no reply.
    DropReply,
    /// No effect, and a reply of success with nothing in it.
    Blank,
    /// No effect, and no reply.
    Hang,
}

/// The parameters of a call, by their names on the wire.
pub type Call = BTreeMap<String, String>;

/// Speaks the query protocol of Auto Scaling and EC2. Instances launch at once, but a group rebalances, and a
/// terminating instance leaves the list, only when the test says so.
pub struct Aws {
    runtime: Option<Runtime>,
    endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Aws {
    pub fn start() -> Self {
        let state = Arc::default();
        let (runtime, address) = server::start(Arc::clone(&state));
        Self { runtime: Some(runtime), endpoint: format!("http://{address}"), state }
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// The variables that point a child process here, and at nothing else.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        env(&self.endpoint)
    }

    pub fn create_group(&self, group: Group) {
        self.state().account.create(group);
    }

    /// Changes a group as an operator would. It launches what it then lacks.
    pub fn edit_group(&self, name: &str, edit: impl FnOnce(&mut Group)) {
        self.change(|account| edit(&mut account.fleet(name).group));
    }

    pub fn group(&self, name: &str) -> Group {
        self.change(|account| account.fleet(name).group.clone())
    }

    pub fn desired(&self, group: &str) -> usize {
        self.group(group).desired
    }

    /// Oldest first, with those that are terminating.
    pub fn machines(&self, group: &str) -> Vec<Machine> {
        self.change(|account| account.fleet(group).machines.clone())
    }

    /// Adds a termination hook, which times out in real time.
    pub fn add_hook(&self, group: &str, name: &str, heartbeat_seconds: i64) {
        let hook = Hook { name: name.to_owned(), heartbeat: SignedDuration::from_secs(heartbeat_seconds) };
        self.change(|account| account.fleet(group).hooks.push(hook));
    }

    /// Begins to terminate an instance, and replaces it unless the group shrinks.
    pub fn take(&self, id: &str, loss: Loss) {
        self.change(|account| account.fleet_of(id).expect("the instance").take(id, loss));
    }

    /// If the zones are uneven and AZRebalance is on, replaces the oldest instance of the fullest, and returns it.
    pub fn rebalance(&self, group: &str) -> Option<Machine> {
        self.change(|account| account.rebalance(group))
    }

    /// Takes an instance off its group's list.
    pub fn finish(&self, id: &str) {
        self.change(|account| {
            account.fleet_of(id).expect("the instance").machines.retain(|own| own.id != id)
        });
    }

    pub fn set_state(&self, id: &str, state: &str) {
        self.change(|account| account.fleet_of(id).expect("the instance").set_state(id, state));
    }

    /// Launches fail with this message, until it is `None` again.
    pub fn fail_launches(&self, group: &str, message: Option<&str>) {
        self.change(|account| account.fleet(group).launch_error = message.map(str::to_owned));
    }

    /// Adds an activity to a group's history, and changes nothing else.
    pub fn record(&self, group: &str, at: Timestamp, description: &str, cause: &str, status: &'static str) {
        self.change(|account| account.fleet(group).record(at, description.into(), cause.into(), status));
    }

    /// Lists leave this instance or group out, until `heal`.
    pub fn omit(&self, id_or_name: &str) {
        self.state().listing.omitted.push(id_or_name.to_owned());
    }

    /// Lists show this instance as it is now, until `heal`.
    pub fn freeze(&self, id: &str) {
        let mut state = self.state();
        let machines = &state.account.fleet_of(id).expect("the instance").machines;
        let machine = machines.iter().find(|own| own.id == id).cloned();
        state.listing.stale.extend(machine);
    }

    /// Gives the instance's group a launch hook, which holds the instance back.
    pub fn hold_at_launch(&self, id: &str) {
        let hook = Hook { name: "bootstrap".to_owned(), heartbeat: SignedDuration::from_hours(1) };
        let mut state = self.state();
        let fleet = state.account.fleet_of(id).expect("the instance");
        fleet.set_state(id, "Pending:Wait");
        fleet.waits.push(hook.hold(id));
        fleet.launch_hook = Some(hook);
    }

    /// No page has more items than this, and the first of each list has none.
    pub fn shorten_pages(&self, items: usize) {
        self.state().listing.short_pages = Some(items);
    }

    /// The next calls of this action, or of any for `*`, go wrong. `usize::MAX` lasts until `heal`.
    pub fn fail(&self, action: &str, fault: Fault, times: usize) {
        self.state().faults.push((action.to_owned(), fault, times));
    }

    pub fn heal(&self) {
        let mut state = self.state();
        state.faults.clear();
        state.listing.omitted.clear();
        state.listing.stale.clear();
    }

    /// The calls of this action, or of any for `*`, that have arrived, also those that went wrong.
    pub fn calls(&self, action: &str) -> Vec<Call> {
        self.state().calls.iter().filter(|call| action == "*" || call["Action"] == action).cloned().collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the state")
    }

    fn change<T>(&self, change: impl FnOnce(&mut Account) -> T) -> T {
        self.state().account.change(change)
    }
}

/// Without waiting, which an async test may not do.
impl Drop for Aws {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn env(endpoint: &str) -> Vec<(&'static str, String)> {
    let variables = [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", KEY),
        ("AWS_SECRET_ACCESS_KEY", KEY),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ];
    variables.map(|(name, value)| (name, value.to_owned())).into()
}
