//! Writes a seeded cluster with 30 pods a node, as `kubectl get -o json` or `-o yaml` lays it out.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

const PODS_PER_NODE: usize = 30;
const DAEMONS: [&str; 2] = ["network", "metrics"];
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const THEN: &str = "2026-03-01T12:00:00Z";

type Emit<'a> = &'a mut dyn FnMut(&Value) -> io::Result<()>;

pub fn write_json(nodes: usize, out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"{\n    \"apiVersion\": \"v1\",\n    \"items\": [")?;
    let mut separator = "\n";
    objects(nodes, &mut |object| {
        let (mut text, style) =
            (Vec::new(), serde_json::ser::PrettyFormatter::with_indent(b"    "));
        object.serialize(&mut serde_json::Serializer::with_formatter(&mut text, style))?;
        let text = String::from_utf8_lossy(&text).replace('\n', "\n        ");
        write!(out, "{}        {text}", std::mem::replace(&mut separator, ",\n"))
    })?;
    out.write_all(b"\n    ],\n    \"kind\": \"List\"\n}\n")
}

pub fn write_yaml(nodes: usize, out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"apiVersion: v1\nitems:\n")?;
    objects(nodes, &mut |object| out.write_all(b"- ").and_then(|()| yaml(object, 2, out)))?;
    out.write_all(b"kind: List\n")
}

/// The value's first line is already indented.
fn yaml(value: &Value, column: usize, out: &mut impl Write) -> io::Result<()> {
    let margin = |place: usize| if place == 0 { 0 } else { column };
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().enumerate().try_for_each(|(place, (key, value))| {
                let inner = if value.is_object() { column + 2 } else { column };
                write!(out, "{:1$}{key}:", "", margin(place))?;
                match value.is_array() || value.as_object().is_some_and(|own| !own.is_empty()) {
                    true => write!(out, "\n{:inner$}", ""),
                    false => write!(out, " "),
                }?;
                yaml(value, inner, out)
            })
        }
        Value::Array(items) => items.iter().enumerate().try_for_each(|(place, item)| {
            write!(out, "{:1$}- ", "", margin(place))?;
            yaml(item, column + 2, out)
        }),
        Value::String(text)
            if ![THEN, "True"].contains(&&**text) && text.parse::<f64>().is_err() =>
        {
            writeln!(out, "{text}")
        }
        other => writeln!(out, "{other}"),
    }
}

fn objects(nodes: usize, emit: Emit<'_>) -> io::Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..nodes).try_for_each(|number| emit(&node(number)))?;
    for name in DAEMONS {
        workload(
            "DaemonSet",
            ("kube-system", name),
            &spec(name, None, 100),
            0..nodes,
            nodes,
            emit,
        )?;
    }
    let (mut seat, seats) = (0, nodes * (PODS_PER_NODE - DAEMONS.len()));
    for number in 0.. {
        let replicas =
            [1, 2, 2, 3, 3, 4, 6, 10, 24, 100][rng.usize(..10)].min(seats - seat).min(nodes / 2);
        if replicas == 0 {
            break;
        }
        let (namespace, name) = (format!("group-{}", number / 50), format!("service-{number}"));
        let mut spec = spec(
            &name,
            Some(if rng.u8(..4) == 0 { 30 } else { 300 }),
            [100, 200, 500][rng.usize(..3)],
        );
        let selector = json!({"matchLabels": {"app": name}});
        match rng.u8(..5) {
            0 => {
                spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                    json!([{"labelSelector": selector, "topologyKey": HOST}])
            }
            1 => {
                spec["topologySpreadConstraints"] = json!([{"labelSelector": selector, "maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}])
            }
            _ => {}
        }
        let kind = if rng.u8(..10) == 0 { "StatefulSet" } else { "Deployment" };
        workload(kind, (&namespace, &name), &spec, seat..seat + replicas, nodes, emit)?;
        seat += replicas;
    }
    Ok(())
}

fn metadata(name: &str, labels: Value) -> Value {
    let uid = fastrand::Rng::with_seed(
        name.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(131) ^ u64::from(byte)),
    )
    .u128(..);
    json!({"creationTimestamp": THEN, "labels": labels, "name": name, "resourceVersion": "7", "uid": format!("u{uid:032x}")})
}

fn node(number: usize) -> Value {
    let name = format!("worker-{number}");
    let labels = json!({HOST: name, ZONE: format!("zone-{}", number % 3)});
    let room = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    let image = |number: usize| json!({"names": [format!("example.com/layer-{number}@sha256:{number:064}")], "sizeBytes": 90_000_000});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata(&name, labels), "spec": {}, "status": {
        "allocatable": room, "capacity": room, "images": Vec::from_iter((0..25).map(image)), "nodeInfo": {"kubeletVersion": "v1.34.3"},
        "conditions": [{"lastHeartbeatTime": THEN, "lastTransitionTime": THEN, "status": "True", "type": "Ready"}],
    }})
}

fn spec(name: &str, tolerated: Option<u32>, cpu: u32) -> Value {
    let toleration = |key: &str| {
        let mut own = json!({"effect": "NoExecute", "key": format!("node.kubernetes.io/{key}"), "operator": "Exists"});
        tolerated.inspect(|seconds| own["tolerationSeconds"] = json!(seconds));
        own
    };
    let probe = json!({"failureThreshold": 3, "httpGet": {"path": "/ready", "port": 9000, "scheme": "HTTP"}, "periodSeconds": 5, "successThreshold": 1, "timeoutSeconds": 2});
    let variable = |number: usize| json!({"name": format!("OPTION_{number}"), "value": format!("https://{name}.example.com/api/{number}")});
    json!({
        "containers": [{
            "env": Vec::from_iter((0..12).map(variable)), "image": format!("example.com/{name}:2.0.1"), "imagePullPolicy": "IfNotPresent",
            "livenessProbe": probe, "name": "main", "ports": [{"containerPort": 9000, "name": "http", "protocol": "TCP"}], "readinessProbe": probe,
            "resources": {"limits": {"memory": "1Gi"}, "requests": {"cpu": format!("{cpu}m"), "memory": "300Mi"}},
            "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
            "volumeMounts": [{"mountPath": "/config", "name": "settings", "readOnly": true}],
        }],
        "dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler", "terminationGracePeriodSeconds": 30,
        "tolerations": (["not-ready", "unreachable"].map(toleration)), "volumes": [{"configMap": {"defaultMode": 420, "name": name}, "name": "settings"}],
    })
}

fn workload(
    kind: &str,
    (namespace, app): (&str, &str),
    spec: &Value,
    seats: std::ops::Range<usize>,
    nodes: usize,
    emit: Emit<'_>,
) -> io::Result<()> {
    let labels = json!({"app": app});
    let object = |api: &str, kind: &str, name: &str, spec: Value, owner: Option<&Value>| {
        let mut own = json!({"apiVersion": api, "kind": kind, "metadata": metadata(name, labels.clone()), "spec": spec});
        own["metadata"]["namespace"] = json!(namespace);
        if let Some(Value::Object(owner)) = owner {
            let (kind, name, uid) =
                (&owner["kind"], &owner["metadata"]["name"], &owner["metadata"]["uid"]);
            own["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "controller": true, "kind": kind, "name": name, "uid": uid}]);
        }
        own
    };
    let wanted = json!({"replicas": seats.len(), "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    let mut owner = object("apps/v1", kind, app, wanted.clone(), None);
    emit(&owner)?;
    if kind == "Deployment" {
        owner = object("apps/v1", "ReplicaSet", &format!("{app}-7f6b"), wanted, Some(&owner));
        emit(&owner)?;
    }
    emit(&object(
        "v1",
        "Service",
        app,
        json!({"ports": [{"port": 80}], "selector": labels}),
        None,
    ))?;
    let condition = |kind| json!({"lastProbeTime": null, "lastTransitionTime": THEN, "status": "True", "type": kind});
    let conditions =
        ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
            .map(condition);
    seats.enumerate().try_for_each(|(ordinal, seat)| {
        let name = format!("{}-{ordinal}", owner["metadata"]["name"].as_str().unwrap_or_default());
        let mut pod = object("v1", "Pod", &name, spec.clone(), Some(&owner));
        pod["spec"]["nodeName"] = json!(format!("worker-{}", seat % nodes));
        let container = json!({
            "containerID": format!("containerd://{0}{0}", pod["metadata"]["uid"].as_str().unwrap_or_default()), "image": spec["containers"][0]["image"],
            "name": "main", "ready": true, "restartCount": 0, "state": {"running": {"startedAt": THEN}},
        });
        pod["status"] = json!({"conditions": conditions, "containerStatuses": [container], "phase": "Running", "podIP": "10.1.2.3", "qosClass": "Burstable", "startTime": THEN});
        emit(&pod)
    })
}
