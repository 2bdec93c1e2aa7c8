//! The agent between a pretend API server and a pretend machine, in virtual time. A test decides each call's fate.

use std::time::Duration;

use holdfast_codec::{from_api, rfc3339};
use holdfast_model::{Kind, Map, Object, Resource, Resources, Time, TimerQueue};
use holdfast_node::agent::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::machine::{MEMORY, Machine};

pub(crate) const START: Time = Time::from_millis(1_700_000_000_000);
const LAG: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Prompt,
    Refused,
    /// It takes effect, and an error is returned.
    Garbled,
    /// It takes no effect, and nothing is returned.
    Hung,
    /// It takes effect this much later, and is then answered.
    Late(Duration),
    /// It takes effect at once, and is answered this much later.
    Slow(Duration),
}

enum Due {
    Call(CallId, Call, Fate),
    Input(Input),
}

pub(crate) struct World {
    pub(crate) now: Time,
    pub(crate) machine: Machine,
    pub(crate) fate: Box<dyn FnMut(&Call) -> Fate>,
    /// By name, which is also the UID.
    pub(crate) pods: Map<String, Value>,
    pub(crate) node: Value,
    /// The value of `key` in each ConfigMap.
    pub(crate) config_maps: Map<&'static str, &'static str>,
    pub(crate) events: Vec<Event>,
    pub(crate) status_writes: usize,
    version: u64,
    agent: Agent,
    /// Of the agent. What is due for an earlier one is lost.
    incarnation: u32,
    agenda: TimerQueue<(u32, Due)>,
}

fn new_agent(now: Time) -> Agent {
    let options = Options {
        node_name: "n1".into(),
        addresses: vec![[192, 0, 2, 200].into()],
        external_address: None,
        port: 10250,
        labels: Default::default(),
        taints: Vec::new(),
        provider_id: None,
        max_pods: 110,
        reserved: Resources::default(),
        memory_threshold: 100 << 20,
        cluster_dns: Vec::new(),
        cluster_domain: "cluster.local".into(),
        layout: Layout { root: "/root".into(), logs: "/logs".into() },
    };
    let capacity = [(Resource::Cpu, 4000), (Resource::Memory, MEMORY), (Resource::EphemeralStorage, MEMORY)];
    let machine = MachineInfo {
        capacity: capacity.into_iter().collect(),
        runtime: "pretend".into(),
        ..MachineInfo::default()
    };
    Agent::new(now, LocalNode { options, machine, driver: Driver::Delegated })
}

fn bound_pod(pod: &Value) -> BoundPod {
    let (Object::Pod(model), None) = from_api(Kind::Pod, pod) else { panic!("{pod} is not understood") };
    BoundPod::new(model, pod)
}

/// As the API server stores it.
fn without_blanks(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null() && value != "")
            .map(|(key, value)| (key, without_blanks(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        other => other,
    }
}

/// The API server lets neither a pod nor a container come back that has ended for good.
fn assert_is_accepted(old: &Value, pod: &Value) {
    let (new, policy) = (&pod["status"], &pod["spec"]["restartPolicy"]);
    let is_final = old["phase"] == "Succeeded" || old["phase"] == "Failed";
    assert!(!is_final || old["phase"] == new["phase"], "{old} was final: {pod}");
    for (statuses, specs) in
        [("initContainerStatuses", "initContainers"), ("containerStatuses", "containers")]
    {
        for (index, status) in old[statuses].as_array().into_iter().flatten().enumerate() {
            let (end, is_sidecar) =
                (&status["state"]["terminated"], pod["spec"][specs][index]["restartPolicy"].is_string());
            let is_final = end.is_object()
                && !is_sidecar
                && (policy == "Never" || (policy == "OnFailure" && end["exitCode"] == 0));
            assert!(
                !is_final || new[statuses][index]["state"]["terminated"].is_object(),
                "{status} was final: {pod}"
            );
        }
    }
}

impl World {
    pub(crate) fn with(pods: impl IntoIterator<Item = Value>) -> Self {
        let mut world = Self {
            now: START,
            machine: Machine::default(),
            fate: Box::new(|_| Fate::Prompt),
            pods: Map::default(),
            node: Value::Null,
            config_maps: Map::default(),
            events: Vec::new(),
            status_writes: 0,
            version: 0,
            agent: new_agent(START),
            incarnation: 0,
            agenda: TimerQueue::default(),
        };
        pods.into_iter().for_each(|pod| world.put(pod));
        world.restart();
        world
    }

    /// As after `kill -9`. Its calls may still take effect.
    pub(crate) fn restart(&mut self) {
        (self.agent, self.incarnation) = (new_agent(self.now), self.incarnation + 1);
        self.tell(Input::Pods(self.pods.values().map(bound_pod).collect()));
        self.tell_of_node();
    }

    fn tell(&mut self, input: Input) {
        self.agenda.add(self.now + LAG, (self.incarnation, Due::Input(input)));
    }

    pub(crate) fn tell_of_node(&mut self) {
        let observed_node = Some(&self.node).filter(|object| !object.is_null()).map(|object| {
            let (Object::Node(node), _) = from_api(Kind::Node, object) else { unreachable!() };
            ObservedNode {
                node,
                status: NodeStatus::deserialize(&object["status"]).unwrap(),
                pod_networks: Vec::new(),
            }
            .into()
        });
        self.tell(Input::Node(observed_node));
    }

    pub(crate) fn put(&mut self, mut pod: Value) {
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        let old = self.pods.get(&name).unwrap_or(&Value::Null);
        let generation =
            old["metadata"]["generation"].as_i64().unwrap_or(0) + i64::from(old["spec"] != pod["spec"]);
        self.version += 1;
        let metadata = &mut pod["metadata"];
        (metadata["uid"], metadata["generation"]) = (name.as_str().into(), generation.into());
        metadata["resourceVersion"] = self.version.to_string().into();
        self.tell(Input::Pod(bound_pod(&pod).into()));
        self.pods.insert(name, pod);
    }

    pub(crate) fn edit(&mut self, name: &str, edit: impl FnOnce(Value) -> Value) {
        self.put(edit(self.pods[name].clone()));
    }

    pub(crate) fn delete(&mut self, name: &str, grace: u64) {
        if grace == 0 {
            self.pods.shift_remove(name);
            return self.tell(Input::PodGone(name.into()));
        }
        let mut pod = self.pods[name].clone();
        pod["metadata"]["deletionTimestamp"] = rfc3339(self.now + Duration::from_secs(grace)).into();
        pod["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        self.put(pod);
    }

    pub(crate) fn run_for(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        loop {
            let Output { calls, events, wake_at, .. } = self.agent.poll(self.now);
            assert!(wake_at > Some(self.now), "the agent would spin, or sleep for good");
            self.events.extend(events);
            for (id, call) in calls {
                let fate = (self.fate)(&call);
                let wait = if let Fate::Late(wait) = fate { wait } else { LAG };
                self.agenda.add(self.now + wait, (self.incarnation, Due::Call(id, call, fate)));
            }
            if self.now == end {
                return;
            }
            self.now = wake_at.into_iter().chain(self.agenda.next_time()).fold(end, Time::min);
            while let Some((incarnation, due)) = self.agenda.pop_due(self.now) {
                self.machine.pass_time(self.now);
                match due {
                    Due::Input(input) if incarnation == self.incarnation => {
                        self.agent.handle(self.now, input)
                    }
                    Due::Input(_) => {}
                    Due::Call(id, call, fate) => self.carry_out(incarnation, id, call, fate),
                }
            }
        }
    }

    fn carry_out(&mut self, incarnation: u32, id: CallId, call: Call, fate: Fate) {
        let done = match (fate, call) {
            (Fate::Hung, _) => return,
            (Fate::Refused, _) => Err("refused"),
            (_, Call::Runtime(call)) => self.machine.run(self.now, call),
            (_, Call::Host(call)) => Ok((self.now, self.machine.act(call))),
            (_, Call::Api(call)) => Ok((self.now, self.serve(call))),
            (_, Call::Network(_)) => Ok((self.now, Reply::Checked(Ok(())))),
        };
        let (at, outcome) = match (done, fate) {
            (Err(why), _) => (self.now, Err(why.into())),
            (Ok(_), Fate::Garbled) => (self.now, Err("the connection broke".into())),
            (Ok((at, reply)), Fate::Slow(wait)) => (at + wait, Ok(reply)),
            (Ok((at, reply)), _) => (at, Ok(reply)),
        };
        self.agenda.add(at + LAG, (incarnation, Due::Input(Input::Reply(id, outcome))));
    }

    fn serve(&mut self, call: ApiCall) -> Reply {
        match call {
            ApiCall::Fetch(Source::ConfigMap(key)) => {
                let data = |value: &&str| Data::Entries {
                    plain: [("key".to_owned(), value.as_bytes().to_vec())].into(),
                    binary: [].into(),
                };
                return Reply::Data(self.config_maps.get(key.name.as_str()).map(data));
            }
            ApiCall::Fetch(Source::Token { seconds, .. }) => {
                let token = format!("{}", self.now.since(START).as_secs() / 60);
                return Reply::Data(Some(Data::Token { token, lifetime: Duration::from_secs(seconds) }));
            }
            ApiCall::Fetch(_) => return Reply::Data(None),
            ApiCall::SetPodStatus(target, status) => {
                self.status_writes += 1;
                let current = self
                    .pods
                    .get(target.uid.to_string().as_str())
                    .filter(|pod| pod["metadata"]["resourceVersion"] == target.version.as_str());
                if let Some(mut pod) = current.cloned() {
                    let old = std::mem::replace(&mut pod["status"], without_blanks(json!(status)));
                    assert_is_accepted(&old, &pod);
                    self.put(pod);
                }
            }
            ApiCall::DeletePod(target) => {
                assert!(
                    !self
                        .machine
                        .containers
                        .iter()
                        .any(|container| container.pod == target.uid.to_string() && container.is_running()),
                    "{target:?} still runs"
                );
                self.delete(&target.uid.to_string(), 0);
            }
            ApiCall::Register(status) | ApiCall::SetNodeStatus(status) => {
                self.version += 1;
                let metadata =
                    json!({"name": "n1", "uid": "n1", "resourceVersion": self.version.to_string()});
                self.node = json!({"metadata": metadata, "status": without_blanks(json!(status))});
                self.tell_of_node();
            }
        }
        Reply::Done
    }

    pub(crate) fn status(&self, pod: &str) -> &Value {
        &self.pods[pod]["status"]
    }

    /// Of its first main container.
    pub(crate) fn container(&self, pod: &str) -> &Value {
        &self.status(pod)["containerStatuses"][0]
    }

    /// The whole seconds since the start at which something that begins like this has happened.
    pub(crate) fn times(&self, what: &str) -> Vec<u64> {
        let matching = self.machine.story.iter().filter(|(_, line)| line.starts_with(what));
        matching.map(|(at, _)| at.since(START).as_secs()).collect()
    }

    pub(crate) fn story(&self) -> Vec<&str> {
        self.machine.story.iter().map(|(_, line)| line.as_str()).collect()
    }

    #[track_caller]
    pub(crate) fn assert_nothing_is_left(&self) {
        let Machine { sandboxes, containers, cgroups, volumes, .. } = &self.machine;
        assert_eq!(
            (self.pods.len(), sandboxes.len(), containers.len(), cgroups.len(), volumes.len()),
            (0, 0, 0, 3, 0)
        );
    }
}
