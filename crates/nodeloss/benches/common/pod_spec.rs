//! The spec of a generated pod, about as large as a real one.

use serde_json::{Value, json};

/// It stays on a lost node for `tolerated` seconds, or for ever, and requests `cpu` millicores.
pub fn pod_spec(name: &str, tolerated: Option<u32>, cpu: u32) -> Value {
    let toleration = |key: &str| {
        let mut toleration = json!({"effect": "NoExecute", "key": format!("node.kubernetes.io/{key}"), "operator": "Exists"});
        tolerated.inspect(|seconds| toleration["tolerationSeconds"] = json!(seconds));
        toleration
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
