//! Builds Kubernetes objects for tests. All are in the namespace `prod`.

use serde_json::{Value, json};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

pub trait With {
    /// Merges `patch` in, object by object.
    fn with(self, patch: Value) -> Value;
}

impl With for Value {
    fn with(mut self, patch: Value) -> Value {
        match patch {
            Value::Object(fields) if self.is_object() => {
                for (key, value) in fields {
                    self[&key] = self[&key].take().with(value);
                }
                self
            }
            other => other,
        }
    }
}

/// Its zone is the part of its name before the dash.
pub fn node(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, ZONE: name.split('-').next()}},
        "status": {
            "allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        },
    })
}

pub fn names(zone: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{zone}-{number}")).collect()
}

pub fn zone(zone: &str, count: usize) -> Vec<Value> {
    names(zone, count).iter().map(|name| node(name)).collect()
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "prod"}, "spec": spec})
}

pub fn cpu(amount: &str) -> Value {
    json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": amount}}}]})
}

pub fn tolerating(seconds: impl Into<Value>) -> Value {
    let seconds = seconds.into();
    let toleration = |key| json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
    json!({"tolerations": (["not-ready", "unreachable"].map(toleration))})
}

/// Ready pods `app-0`, `app-1` and so on, one for each of `nodes`, owned by a `kind` named `app`.
pub fn pods(kind: &str, app: &str, nodes: &[impl AsRef<str>], spec: Value) -> Vec<Value> {
    let owners = if kind.is_empty() {
        json!([])
    } else {
        json!([{"apiVersion": "apps/v1", "kind": kind, "name": app, "controller": true}])
    };
    let pod = |(number, node): (usize, &str)| {
        object("v1", "Pod", &format!("{app}-{number}"), cpu("100m").with(spec.clone())).with(
            json!({
                "metadata": {"labels": {"app": app}, "ownerReferences": owners},
                "spec": {"nodeName": node},
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
            }),
        )
    };
    nodes.iter().map(AsRef::as_ref).enumerate().map(pod).collect()
}

/// As [`pods`], owned by a custom resource.
pub fn operated(
    api_version: &str,
    kind: &str,
    app: &str,
    nodes: &[&str],
    spec: Value,
) -> Vec<Value> {
    let owners =
        json!([{"apiVersion": api_version, "kind": kind, "name": app, "controller": true}]);
    let owned = |pod: Value| pod.with(json!({"metadata": {"ownerReferences": owners}}));
    pods("", app, nodes, spec).into_iter().map(owned).collect()
}

pub fn replicas(app: &str, nodes: &[impl AsRef<str>], spec: Value) -> Vec<Value> {
    pods("ReplicaSet", app, nodes, spec)
}

/// An owner for a real control plane to make the pods of.
pub fn owner(kind: &str, app: &str, replicas: usize, spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": app}}, "spec": cpu("100m").with(spec)});
    object(
        "apps/v1",
        kind,
        app,
        json!({"replicas": replicas, "selector": selecting(app), "template": template}),
    )
}

/// A Deployment with its pods, one on each of `nodes`.
pub fn deployed(app: &str, nodes: &[&str], spec: Value) -> Vec<Value> {
    let set = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-h"), "controller": true}]);
    let metadata =
        json!({"metadata": {"labels": {"pod-template-hash": "h"}, "ownerReferences": set}});
    let pods = replicas(app, nodes, spec.clone()).into_iter().map(|pod| pod.with(metadata.clone()));
    [owner("Deployment", app, nodes.len(), spec)].into_iter().chain(pods).collect()
}

/// A Service for `app`, and a webhook behind it that has to admit every new pod.
pub fn admitting(app: &str) -> Vec<Value> {
    let hook = json!({
        "name": format!("{app}.example.com"), "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "prod", "name": app}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": app}, "webhooks": [hook],
    });
    vec![configuration, service(app, json!({}))]
}

pub fn selecting(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

/// `kind` is `podAffinity` or `podAntiAffinity`.
pub fn affinity(kind: &str, app: &str, key: &str) -> Value {
    let term = json!({"labelSelector": selecting(app), "topologyKey": key});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

pub fn spread(app: &str, key: &str, options: Value) -> Value {
    let rule = json!({"labelSelector": selecting(app), "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    json!({"topologySpreadConstraints": [rule.with(options)]})
}

pub fn service(app: &str, spec: Value) -> Value {
    object(
        "v1",
        "Service",
        app,
        json!({"selector": {"app": app}, "ports": [{"port": 80}]}).with(spec),
    )
}

/// A fail-closed webhook for new pods, `app.example.com`, behind the Service `app`.
pub fn pod_webhook(app: &str, options: Value) -> Value {
    let webhook = json!({
        "name": format!("{app}.example.com"),
        "clientConfig": {"service": {"namespace": "prod", "name": app}},
        "rules": [{"apiGroups": [""], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", app, Value::Null)
        .with(json!({"webhooks": [webhook.with(options)]}))
}

pub fn claiming(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

/// A claim and its CSI volume, both called `name`.
pub fn volume(name: &str, mode: &str, spec: Value) -> Vec<Value> {
    let (common, size) =
        (json!({"accessModes": [mode], "storageClassName": ""}), json!({"storage": "1Gi"}));
    let volume_spec =
        json!({"capacity": size, "csi": {"driver": "disk.example.com", "volumeHandle": name}});
    let claim = common.clone().with(json!({"volumeName": name, "resources": {"requests": size}}));
    vec![
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": common.with(volume_spec).with(spec)}),
        object("v1", "PersistentVolumeClaim", name, claim),
    ]
}

pub fn in_zone(zone: &str) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]})
}
