//! The edge, on a folder that is laid out as a node. The real thing is tested in the guest.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a test's helpers")]

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use holdfast_node::guard::{Limits, Options, Repair};
use holdfast_node::{Occupancy, Systemd};
use holdfast_node_io::Error;
use holdfast_node_io::host::{Machine, Observer, Repairer};
use tempfile::TempDir;

const BURSTABLE: &str = "sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    files.iter().for_each(|(path, text)| write(&root, path, text));
    root
}

fn write(root: &TempDir, path: &str, text: &str) {
    let path = root.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn node() -> TempDir {
    folder(&[
        ("run/systemd/system/.keep", ""),
        (
            "proc/1/mountinfo",
            "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / /k/pods/a-b/v rw - tmpfs tmpfs rw\n",
        ),
        ("sys/fs/cgroup/cgroup.controllers", "cpu memory\n"),
        ("sys/fs/cgroup/cgroup.stat", "nr_descendants 40\nnr_dying_descendants 7\n"),
        (&format!("{BURSTABLE}/kubepods-burstable-poda_b.slice/cgroup.events"), "populated 1\nfrozen 0\n"),
        (&format!("{BURSTABLE}/kubepods-burstable-podc.slice/cgroup.events"), "populated 0\nfrozen 0\n"),
    ])
}

fn find(root: &TempDir) -> Result<Machine, Error> {
    Machine::find(root.path(), Path::new("/k"), "unix:///run/cri.sock")
}

fn observer(root: &TempDir) -> Observer {
    let limits = Limits { answer_time: Duration::from_millis(50), ..Options::DEFAULT.limits };
    Observer::new(&find(root).unwrap(), &limits).unwrap()
}

#[test]
fn a_machine_that_will_not_do_is_told_why() {
    let systemd = ("run/systemd/system/.keep", "");
    let cases = [
        (folder(&[]), "does not run systemd"),
        (folder(&[systemd, ("sys/fs/cgroup/memory/tasks", "")]), "uses cgroup v1"),
        (folder(&[systemd]), "no cgroup v2 hierarchy"),
    ];
    for (root, cause) in cases {
        assert!(find(&root).unwrap_err().to_string().contains(cause), "{cause}");
    }
    let remote = Machine::find(node().path(), Path::new("/k"), "tcp://127.0.0.1:1");
    assert!(matches!(remote, Err(Error::Endpoint(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn missing_sockets_are_named_and_the_rest_is_still_read() {
    let root = node();
    let reading = observer(&root).look().await.unwrap();
    let why = reading.runtime.unwrap_err();
    assert!(why.contains("/run/cri.sock: No such file"), "{why}");
    assert!(matches!(reading.systemd, Systemd::Unreachable(why) if why.contains("system_bus_socket")));
    assert_eq!((reading.mounts.total, reading.mounts.by_pod["a-b"], reading.cgroups.dying), (2, 1, 7));
    let occupancy = ["a-b", "c"].map(|pod| reading.cgroups.slice_of(&pod.into()));
    assert_eq!(occupancy, [Some(Occupancy::HoldsProcesses), Some(Occupancy::Empty)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_systemd_hangs_no_look_and_is_asked_once() {
    let root = node();
    fs::create_dir(root.path().join("run/dbus")).unwrap();
    let mute = UnixListener::bind(root.path().join("run/dbus/system_bus_socket")).unwrap();
    let mut observer = observer(&root);
    let first = observer.look().await.unwrap().systemd;
    let second = observer.look().await.unwrap().systemd;
    assert!(matches!((first, second), (Systemd::Silent(first), Systemd::Silent(second)) if first < second));
    mute.accept().unwrap();
    mute.set_nonblocking(true).unwrap();
    assert!(mute.accept().is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_not_one_is_an_error_with_its_line() {
    let root = node();
    write(&root, "proc/1/mountinfo", "1 0 8:1 / / rw - ext4 /dev/a rw\nnonsense\n");
    let error = observer(&root).look().await.unwrap_err().to_string();
    assert!(error.contains("proc/1/mountinfo: line 2"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repair_stops_at_a_process_that_has_come_since_the_proof() {
    let root = node();
    let child = root.path().join(BURSTABLE).join("kubepods-burstable-poda_b.slice/child.scope");
    fs::create_dir(&child).unwrap();
    let repair = Repair { pod: "a-b".into(), mounts: true, slice: true };
    let repaired = Repairer::new(&find(&root).unwrap()).repair(&[repair]).await.unwrap();
    assert_eq!(repaired[0].trouble.as_deref(), Some("its slice holds a process"));
    assert!(child.exists());
}
