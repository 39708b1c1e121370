//! The Helm chart's webhook.

use std::path::Path;
use std::process::Command;

use nodeloss_sandbox::{Programs, Sandbox};
use serde_json::{Value, json};

use super::{sample, saved};
use crate::build::*;
use crate::run::{command, list, run};

/// With the sample policy. It changes nothing in the cluster.
fn helm(sandbox: &Sandbox, arguments: &str) -> String {
    let (mut helm, home) =
        (Command::new(Programs::locate("helm").unwrap()), tempfile::tempdir().unwrap());
    helm.env_clear().env("HOME", home.path()).env("KUBECONFIG", sandbox.kubeconfig());
    helm.args(arguments.split_whitespace());
    helm.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/helm/nodeloss"));
    helm.args(["--namespace=nodeloss", "--set=webhook.enabled=true"]);
    run(helm.arg(format!("--set-file=webhook.policy={}", sample().display())), b"").text()
}

pub struct Rendered(pub Vec<Value>);

impl Rendered {
    pub fn new(sandbox: &Sandbox, flags: &str) -> Self {
        let arguments = format!("template nodeloss --show-only=templates/webhook.yaml {flags}");
        Self(serde_saphyr::from_multiple(&helm(sandbox, &arguments)).unwrap())
    }

    #[track_caller]
    pub fn get(&self, kind: &str) -> &Value {
        self.0.iter().find(|object| object["kind"] == kind).unwrap()
    }

    pub fn pod_spec(&self) -> &Value {
        &self.get("Deployment")["spec"]["template"]["spec"]
    }
}

pub fn is_sound_with_cert_manager_and_without(sandbox: &Sandbox) {
    // Stand-ins for cert-manager's kinds, which take any spec.
    let definition = |kind: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.cert-manager.io")},
            "spec": {
                "group": "cert-manager.io", "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        })
    };
    sandbox.apply(["Issuer", "Certificate"].map(definition)).unwrap();
    sandbox.kubectl("wait --for=condition=Established crd --all".split(' ')).unwrap();
    let [_, issued] = [false, true].map(|with| {
        let flag = format!("--set=webhook.certManager={with}");
        helm(sandbox, &format!("lint --strict {flag}"));
        let rendered = Rendered::new(sandbox, &flag);
        let file = saved(list(&rendered.0));
        let path = file.path().to_str().unwrap();
        sandbox.kubectl(["apply", "--dry-run=server", "--warnings-as-errors", "-f", path]).unwrap();
        let cluster = saved(list(&zone("a", 3)));
        run(command().args(["check", "-f", path]), b"").text();
        run(command().args(["check", "--with", path, "-f"]).arg(cluster.path()), b"").text();
        rendered
    });
    is_wired_to_cert_manager(&issued);
}

/// Follows the names from the webhook's configuration up to the issuer that signs itself.
fn is_wired_to_cert_manager(chart: &Rendered) {
    let find = |kind: &str, path: &str, value: &Value| {
        let is_it = |object: &&Value| object["kind"] == kind && object.pointer(path) == Some(value);
        &chart.0.iter().find(is_it).unwrap_or_else(|| panic!("no {kind} with {value}"))["spec"]
    };
    let issuer_of =
        |certificate: &Value| find("Issuer", "/metadata/name", &certificate["issuerRef"]["name"]);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let hooks = chart.get("MutatingWebhookConfiguration");
    let injected = text(&hooks["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]);
    let served = find("Certificate", "/metadata/name", &json!(injected.strip_prefix("nodeloss/")));
    let service = &hooks["webhooks"][0]["clientConfig"]["service"];
    let host = format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"]));
    assert_eq!(served["dnsNames"], json!([host]));
    assert_eq!(served["secretName"], chart.pod_spec()["volumes"][1]["secret"]["secretName"]);
    let authority = find("Certificate", "/spec/secretName", &issuer_of(served)["ca"]["secretName"]);
    assert_eq!(authority["isCA"], true);
    assert_eq!(*issuer_of(authority), json!({"selfSigned": {}}));
}
