//! `/metrics/resource`, which metrics-server reads. It needs a time on each sample, which our metrics library cannot write.

use holdfast_kube::clock::now;
use holdfast_model::Map;
use holdfast_node::agent::RunningPod;
use holdfast_node::cri;

use super::Server;
use crate::host::CgroupUsage;

/// The text of a scrape, by metric.
#[derive(Default)]
struct Samples(Map<String, String>);

impl Samples {
    fn add(&mut self, name: &str, labels: &str, value: f64, millis: i64) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let lines = self.0.entry(name.to_owned()).or_insert_with(|| format!("# TYPE {name} {kind}\n"));
        *lines += &format!("{name}{labels} {value} {millis}\n");
    }

    fn add_cgroup(&mut self, scope: &str, labels: &str, usage: Option<CgroupUsage>) {
        let (Some(CgroupUsage { cpu_micros, working_set }), at) = (usage, now().millis()) else { return };
        self.add(&format!("{scope}_cpu_usage_seconds_total"), labels, cpu_micros as f64 / 1e6, at);
        self.add(&format!("{scope}_memory_working_set_bytes"), labels, working_set as f64, at);
    }
}

impl Server {
    pub(super) async fn metrics(&self) -> String {
        let (mut samples, usage) = (Samples::default(), self.host.usage(None).await);
        samples.add("resource_scrape_error", "", u8::from(usage.is_err()).into(), now().millis());
        samples.add_cgroup("node", "", self.host.cgroup_usage(None));
        let (usage, running_pods) = (usage.unwrap_or_default(), self.agent.lock().await.running_pods());
        // The API server allows nothing in these names that would need escaping.
        for RunningPod { key, cgroup, containers } in running_pods {
            let (namespace, pod) = (&key.namespace, &key.name);
            let of_pod = format!("namespace=\"{namespace}\",pod=\"{pod}\"");
            samples.add_cgroup("pod", &format!("{{{of_pod}}}"), self.host.cgroup_usage(Some(&cgroup)));
            for (name, run) in containers {
                let stats = usage.iter().find(|stats| stats.attributes.id == run.id);
                let Some(cri::Stats { cpu: Some(cpu), memory: Some(memory), .. }) = stats else { continue };
                let labels = format!("{{container=\"{name}\",{of_pod}}}");
                let mut add = |name, value, nanos: i64| samples.add(name, &labels, value, nanos / 1_000_000);
                let started = run.started.unwrap_or_default().millis() as f64 / 1e3;
                add("container_cpu_usage_seconds_total", cpu.reading.value as f64 / 1e9, cpu.timestamp);
                add("container_memory_working_set_bytes", memory.reading.value as f64, memory.timestamp);
                add("container_start_time_seconds", started, cpu.timestamp);
            }
        }
        samples.0.into_values().collect()
    }
}
