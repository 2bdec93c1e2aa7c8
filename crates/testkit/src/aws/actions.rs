//! The pretend AWS's answer to each action, as a tree that is then written as XML.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::account::{Account, Activity, Fleet};
use super::{Call, Launch, Loss, Machine};

/// An error's code and message.
pub(super) type Rejection = (&'static str, String);
type Answer = Result<Value, Rejection>;

/// How lists fall short of the truth.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) omitted: Vec<String>,
    /// Instances as they were, which lists show in place of what they are.
    pub(super) stale: Vec<Machine>,
    pub(super) short_pages: Option<usize>,
}

pub(super) struct Request<'a> {
    pub(super) call: &'a Call,
    pub(super) listing: &'a Listing,
}

/// The name, the architecture, and the CPUs, GiB and GPUs.
const INSTANCE_TYPES: [(&str, &str, u32, u32, u32); 3] =
    [("m5.xlarge", "x86_64", 4, 16, 0), ("m6g.large", "arm64", 2, 8, 0), ("g4dn.xlarge", "x86_64", 4, 16, 1)];

fn invalid(message: String) -> Rejection {
    ("ValidationError", message)
}

impl Request<'_> {
    pub(super) fn answer(&self, service: &str, account: &mut Account) -> Answer {
        match (service, self.get("Action")) {
            ("autoscaling", "DescribeAutoScalingGroups") => self.groups(account),
            ("autoscaling", "DescribeAutoScalingInstances") => self.instances(account),
            ("autoscaling", "DescribeLaunchConfigurations") => self.launch_configurations(account),
            ("autoscaling", "DescribeScalingActivities") => self.activities(self.fleet(account)?),
            ("autoscaling", "DescribeLifecycleHooks") => Ok(hooks(self.fleet(account)?)),
            ("autoscaling", "SetDesiredCapacity") => self.set_desired(self.fleet(account)?),
            ("autoscaling", "TerminateInstanceInAutoScalingGroup") => self.terminate(account),
            ("autoscaling", "UpdateAutoScalingGroup") => {
                self.fleet(account)?.group.protects_new_instances =
                    self.get("NewInstancesProtectedFromScaleIn") == "true";
                Ok(json!({}))
            }
            ("autoscaling", "SetInstanceProtection") => self.set_protection(self.fleet(account)?),
            ("autoscaling", "SuspendProcesses") => {
                self.fleet(account)?.group.suspended.extend(self.list("ScalingProcesses.member"));
                Ok(json!({}))
            }
            ("autoscaling", "RecordLifecycleActionHeartbeat") => {
                let fleet = self.fleet(account)?;
                let index = self.wait(fleet)?;
                fleet.waits[index].since = Timestamp::now();
                Ok(json!({}))
            }
            ("autoscaling", "CompleteLifecycleAction") => {
                let fleet = self.fleet(account)?;
                fleet.waits.remove(self.wait(fleet)?);
                Ok(json!({}))
            }
            ("ec2", "DescribeLaunchTemplateVersions") => self.launch_template(account),
            ("ec2", "DescribeInstanceTypes") => self.instance_types(),
            (_, action) => Err(("InvalidAction", format!("{action} is not an action of {service}"))),
        }
    }

    fn get(&self, name: &str) -> &str {
        self.call.get(name).map_or("", String::as_str)
    }

    fn list(&self, prefix: &str) -> Vec<String> {
        (1..).map_while(|index| self.call.get(&format!("{prefix}.{index}")).cloned()).collect()
    }

    fn filters(&self) -> Vec<(&str, Vec<String>)> {
        let filter = |index| {
            let name = self.call.get(&format!("Filters.member.{index}.Name"))?;
            Some((name.as_str(), self.list(&format!("Filters.member.{index}.Values.member"))))
        };
        (1..).map_while(filter).collect()
    }

    fn fleet<'a>(&self, account: &'a mut Account) -> Result<&'a mut Fleet, Rejection> {
        let name = self.get("AutoScalingGroupName");
        account.find(name).ok_or_else(|| invalid(format!("Group {name} not found")))
    }

    fn shows(&self, id_or_name: &String) -> bool {
        !self.listing.omitted.contains(id_or_name)
    }

    fn as_listed<'a>(&'a self, machine: &'a Machine) -> &'a Machine {
        self.listing.stale.iter().find(|stale| stale.id == machine.id).unwrap_or(machine)
    }

    fn page(&self, [list, token]: [&str; 2], items: Vec<Value>) -> Answer {
        let asked = self.get("MaxRecords").parse().unwrap_or(50);
        if asked > 100 {
            return Err(invalid("MaxRecords must be at most 100".to_owned()));
        }
        let (start, size) = match (self.get("NextToken").parse::<usize>(), self.listing.short_pages) {
            (Ok(start), short) => (start, short.unwrap_or(asked)),
            (Err(_), Some(_)) => (0, 0),
            (Err(_), None) => (0, asked),
        };
        let next = (start + size < items.len()).then(|| (start + size).to_string());
        Ok(json!({list: items.into_iter().skip(start).take(size).collect::<Value>(), token: next}))
    }

    fn groups(&self, account: &Account) -> Answer {
        let (names, filters) = (self.list("AutoScalingGroupNames.member"), self.filters());
        if names.len() > self.get("MaxRecords").parse().unwrap_or(50) {
            return Err(invalid("The number of group names exceeds MaxRecords".to_owned()));
        }
        let is_wanted = |Fleet { group, .. }: &&Fleet| {
            let passes = |(filter, values): &(&str, Vec<String>)| {
                group.tags.iter().any(|(key, value)| match filter.strip_prefix("tag:") {
                    Some(wanted) => key == wanted && values.contains(value),
                    None => *filter == "tag-key" && values.contains(key),
                })
            };
            (names.is_empty() || names.contains(&group.name))
                && filters.iter().all(passes)
                && self.shows(&group.name)
        };
        let groups = account.fleets.iter().filter(is_wanted).map(|fleet| self.group(fleet));
        self.page(["AutoScalingGroups", "NextToken"], groups.collect())
    }

    fn group(&self, Fleet { group, created, machines, .. }: &Fleet) -> Value {
        let weight = match &group.launch {
            Launch::Mixed(overrides) => overrides.first().map(|(_, weight)| *weight),
            _ => None,
        };
        let instances = machines.iter().filter(|own| self.shows(&own.id)).map(|machine| {
            let mut instance = instance(self.as_listed(machine), &group.name);
            instance["WeightedCapacity"] = json!(weight);
            instance
        });
        let mut described = json!({
            "AutoScalingGroupName": group.name,
            "CreatedTime": format!("{created:.3}"),
            "NewInstancesProtectedFromScaleIn": group.protects_new_instances,
            "WarmPoolConfiguration": group.reuses_instances.then(|| json!({"InstanceReusePolicy": {"ReuseOnScaleIn": true}})),
            "MinSize": group.min,
            "MaxSize": group.max,
            "DesiredCapacity": group.desired,
            "AvailabilityZones": group.zones,
            "Instances": instances.collect::<Value>(),
            "SuspendedProcesses": group.suspended.iter().map(|name| json!({"ProcessName": name, "SuspensionReason": "a test says so"})).collect::<Value>(),
            "Tags": group.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect::<Value>(),
        });
        let id = format!("lt-{}", group.name);
        let template =
            json!({"LaunchTemplateId": id, "LaunchTemplateName": group.name, "Version": "$Latest"});
        match &group.launch {
            Launch::Template => described["LaunchTemplate"] = template,
            Launch::Configuration => described["LaunchConfigurationName"] = json!(group.name),
            Launch::Mixed(overrides) => {
                let entry =
                    |(name, weight): &(&str, u32)| json!({"InstanceType": name, "WeightedCapacity": weight});
                let overrides: Value = overrides.iter().map(entry).collect();
                described["MixedInstancesPolicy"] = json!({"LaunchTemplate": {"LaunchTemplateSpecification": template, "Overrides": overrides}});
            }
        }
        described
    }

    fn instances(&self, account: &Account) -> Answer {
        let ids = self.list("InstanceIds.member");
        let instances = account.fleets.iter().flat_map(|fleet| {
            let wanted = fleet.machines.iter().filter(|own| ids.contains(&own.id) && self.shows(&own.id));
            wanted.map(|machine| instance(self.as_listed(machine), &fleet.group.name))
        });
        self.page(["AutoScalingInstances", "NextToken"], instances.collect())
    }

    fn launch_configurations(&self, account: &Account) -> Answer {
        let names = self.list("LaunchConfigurationNames.member");
        let groups = account.fleets.iter().map(|fleet| &fleet.group).filter(|own| names.contains(&own.name));
        let found =
            groups.map(|own| json!({"LaunchConfigurationName": own.name, "InstanceType": own.instance_type}));
        self.page(["LaunchConfigurations", "NextToken"], found.collect())
    }

    fn activities(&self, fleet: &Fleet) -> Answer {
        let earliest = match self.filters().iter().find(|(name, _)| *name == "StartTimeLowerBound") {
            Some((_, values)) => values.concat().parse().map_err(|error| invalid(format!("{error}")))?,
            None => Timestamp::MIN,
        };
        let mut wanted: Vec<_> =
            fleet.activities.iter().enumerate().filter(|(_, own)| own.at >= earliest).collect();
        wanted.sort_by_key(|(_, own)| own.at);
        self.page(["Activities", "NextToken"], wanted.into_iter().rev().map(activity).collect())
    }

    fn set_desired(&self, Fleet { group, .. }: &mut Fleet) -> Answer {
        let desired = self.get("DesiredCapacity").parse().expect("a capacity");
        if !(group.min..=group.max).contains(&desired) {
            return Err(invalid(format!(
                "New SetDesiredCapacity value {desired} is outside the group's bounds."
            )));
        }
        group.desired = desired;
        Ok(json!({}))
    }

    fn set_protection(&self, fleet: &mut Fleet) -> Answer {
        let ids = self.list("InstanceIds.member");
        if ids.len() > 50 {
            return Err(invalid("At most 50 instances can be named.".to_owned()));
        }
        for id in &ids {
            let problem = match fleet.machines.iter().find(|own| own.id == *id) {
                Some(machine) if machine.is_in_service() || machine.state.ends_with("Standby") => continue,
                Some(_) => "in InService or EnteringStandby or Standby".to_owned(),
                None => format!("part of Auto Scaling group {}", fleet.group.name),
            };
            return Err(invalid(format!("The instance {id} is not {problem}.")));
        }
        for machine in fleet.machines.iter_mut().filter(|own| ids.contains(&own.id)) {
            machine.is_protected = self.get("ProtectedFromScaleIn") == "true";
        }
        Ok(json!({}))
    }

    /// A repeated call shrinks the group again, as real ones have.
    fn terminate(&self, account: &mut Account) -> Answer {
        let (id, shrinks) = (self.get("InstanceId"), self.get("ShouldDecrementDesiredCapacity") == "true");
        let fleet = account.fleet_of(id).ok_or_else(|| invalid(format!("Instance Id not found: {id}")))?;
        if shrinks && fleet.group.desired <= fleet.group.min {
            return Err(invalid(
                "Terminating instance without replacement will violate group's min size constraint.".into(),
            ));
        }
        fleet.take(id, Loss::Request { shrinks });
        Ok(json!({"Activity": fleet.activities.iter().enumerate().next_back().map(activity)}))
    }

    fn wait(&self, fleet: &Fleet) -> Result<usize, Rejection> {
        let (id, hook) = (self.get("InstanceId"), self.get("LifecycleHookName"));
        let index = fleet.waits.iter().position(|wait| wait.id == id && wait.hook == hook);
        index.ok_or_else(|| invalid(format!("No active Lifecycle Action found with instance ID {id}")))
    }

    fn launch_template(&self, account: &mut Account) -> Answer {
        let id = self.get("LaunchTemplateId");
        let fleet = id.strip_prefix("lt-").and_then(|name| account.find(name));
        let fleet = fleet.ok_or(("InvalidLaunchTemplateId.NotFound", format!("{id} does not exist")))?;
        let version =
            json!({"versionNumber": 1, "launchTemplateData": {"instanceType": fleet.group.instance_type}});
        self.page(["launchTemplateVersionSet", "nextToken"], vec![version])
    }

    fn instance_types(&self) -> Answer {
        let describe = |name: String| {
            let known = INSTANCE_TYPES.iter().find(|(known, ..)| *known == name);
            let (_, architecture, cpus, gib, gpus) = known
                .ok_or(("InvalidInstanceType", format!("These instance types do not exist: [{name}]")))?;
            Ok(json!({
                "instanceType": name,
                "processorInfo": {"supportedArchitectures": [architecture]},
                "vCpuInfo": {"defaultVCpus": cpus},
                "memoryInfo": {"sizeInMiB": gib * 1024},
                "gpuInfo": (*gpus > 0).then(|| json!({"gpus": [{"manufacturer": "NVIDIA", "count": gpus}]})),
            }))
        };
        let types = self.list("InstanceType").into_iter().map(describe).collect::<Result<_, _>>()?;
        self.page(["instanceTypeSet", "nextToken"], types)
    }
}

fn instance(Machine { id, zone, state, is_protected }: &Machine, group: &str) -> Value {
    json!({
        "InstanceId": id,
        "AvailabilityZone": zone,
        "LifecycleState": state,
        "ProtectedFromScaleIn": is_protected,
        "AutoScalingGroupName": group,
    })
}

fn activity((id, activity): (usize, &Activity)) -> Value {
    json!({
        "ActivityId": id,
        "StartTime": format!("{:.3}", activity.at),
        "Description": activity.description,
        "Cause": activity.cause,
        "StatusCode": activity.status,
        "StatusMessage": activity.message,
    })
}

fn hooks(fleet: &Fleet) -> Value {
    let terminating = fleet.hooks.iter().map(|hook| (hook, "TERMINATING"));
    let launching = fleet.launch_hook.iter().map(|hook| (hook, "LAUNCHING"));
    let hooks = terminating.chain(launching).map(|(hook, transition)| {
        json!({
            "LifecycleHookName": hook.name,
            "LifecycleTransition": format!("autoscaling:EC2_INSTANCE_{transition}"),
            "HeartbeatTimeout": hook.heartbeat.as_secs(),
            "GlobalTimeout": (100 * hook.heartbeat.as_secs()).min(48 * 3600),
        })
    });
    json!({"LifecycleHooks": hooks.collect::<Value>()})
}
