//! Input as people really have it, and input past the limits.

use serde_json::{Value, json};

use crate::build::*;
use crate::input::{LOSS, gzip, objects, typed_list, yaml};
use crate::run::{answer, command, forecast, list, run};

fn json_text() -> String {
    String::from_utf8(list(&objects())).unwrap()
}

fn yaml_text() -> String {
    yaml(&serde_json::from_str(&json_text()).unwrap())
}

fn tar(files: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

fn must_gather() -> Vec<(&'static str, Vec<u8>)> {
    let document = |value: &Value| format!("---\n{}", yaml(value)).into_bytes();
    vec![
        ("image/cluster-scoped-resources/core/nodes/a-1.yaml", document(&node("a-1"))),
        ("image/cluster-scoped-resources/core/nodes/a-2.yaml", document(&node("a-2"))),
        ("image/namespaces/prod/core/pods.yaml", document(&typed_list("Pod"))),
        ("image/namespaces/prod/pods/web-0/web-0.yaml", document(&objects()[2])),
        ("image/namespaces/prod/pods/web-0/app/app/logs/current.log", b"kind: [".to_vec()),
        ("image/etcd_info/member_list.json", b"{\"header\": {}}".to_vec()),
        ("timestamp", b"2026-01-05 09:00:00".to_vec()),
    ]
}

#[test]
fn a_bundle_reads_the_same_packed_or_not() {
    let (folder, expected) = (tempfile::tempdir().unwrap(), answer(&objects(), "--node a-1"));
    for (name, bytes) in must_gather() {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    let packed = tar(&must_gather());
    let unpacked = run(
        command().args(["forecast", "--node", "a-1", "-o", "json", "-f"]).arg(folder.path()),
        b"",
    );
    for ran in [unpacked, forecast(LOSS, &packed), forecast(LOSS, &gzip(&packed))] {
        assert_eq!(ran.stderr, "Skipped 3 files with no Kubernetes objects.\n");
        assert_eq!(ran.json(), expected);
    }
    for length in (512..packed.len() - 1024).step_by(256) {
        forecast(LOSS, &packed[..length]).refuses("standard input");
    }
    let broken = tar(&[("bundle/pods.json", b"{\"kind\": \"Pod\",\n\"spec\": 7}".to_vec())]);
    forecast(LOSS, &broken).refuses("standard input:bundle/pods.json:2: Pod: spec: invalid type");
}

#[test]
fn a_terminals_lines_are_skipped_with_a_warning() {
    let expected = answer(&objects(), "--node a-1");
    let above = [
        "$ kubectl get nodes,pods -A -o json",
        "[sam@bastion ~]$ kubectl get all",
        r"PS C:\Users\sam> kubectl get all",
        "Warning: v1 ComponentStatus is deprecated in v1.19+",
        "E0105 09:00:00.123456   31 memcache.go:287] couldn't get resource list",
    ];
    for data in [json_text(), yaml_text()] {
        for line in above {
            let ran = forecast(LOSS, format!("{line}\r\n{data}\nsam@bastion:~$ \n").as_bytes());
            assert!(
                ran.stderr.starts_with(&format!(
                    "warning: standard input:1: skipped a line that is not data: {line}\n"
                )),
                "{}",
                ran.stderr
            );
            assert_eq!(ran.json(), expected, "{line}");
        }
    }
    let as_root = forecast(LOSS, format!("# kubectl get all -o json\n{}", json_text()).as_bytes());
    assert_eq!(as_root.json(), expected);
    let two_commands = format!(
        "$ kubectl get no\n{}$ kubectl get po\n{}",
        yaml(&typed_list("Node")),
        yaml(&typed_list("Pod"))
    );
    assert_eq!(forecast(LOSS, two_commands.as_bytes()).json(), expected);
}

#[test]
fn hand_written_yaml_reads_as_kubectl_reads_it() {
    let pod = |number: usize, rest: &str| {
        format!(
            "- apiVersion: v1\n  kind: Pod\n  metadata: {{<<: *meta, name: web-{number}}}\n  spec: {{<<: *spec, nodeName: a-{}}}\n{rest}",
            number + 1
        )
    };
    let template = &objects()[2];
    let written = format!(
        "---\n# Source: shop/templates/empty.yaml\n---\n# Source: shop/templates/all.yaml\nkind: List\napiVersion: v1\nitems:\n- {}\n\n\
         # shared\n- {{kind: ConfigMap, meta: &meta {}, spec: &spec {}}}\n{}- {}\n{}---\nkind: List\nitems: null\n",
        node("a-1"),
        template["metadata"],
        template["spec"],
        pod(0, "  status: {conditions: null}\n"),
        node("a-2"),
        pod(1, ""),
    );
    assert_eq!(forecast(LOSS, written.as_bytes()).json(), answer(&objects(), "--node a-1"));
}

#[test]
fn every_encoding_and_spelling_reads_alike() {
    let expected = answer(&objects(), "--node a-1");
    let from_powershell = format!("\u{feff}{}", json_text().replace('\n', "\r\n"));
    let forms: [Vec<u8>; 4] = [
        from_powershell.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        from_powershell.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        from_powershell.repeat(2).into(),
        json_text()
            .replace("\"100m\"", "0.1")
            .replace("\"16Gi\"", "\"17179869184e0\"")
            .replace("\"110\"", "\"0.11k\"")
            .into(),
    ];
    forms.iter().for_each(|bytes| assert_eq!(forecast(LOSS, bytes).json(), expected));
    let unmarked: Vec<u8> = json_text().encode_utf16().flat_map(u16::to_le_bytes).collect();
    forecast(LOSS, &unmarked).refuses("if it is UTF-16 with no byte-order mark, save it as UTF-8");
}

#[test]
fn of_two_copies_the_newer_wins_wherever_it_stands() {
    let copy = |version: &str, seconds| {
        objects()[2]
            .clone()
            .with(json!({"metadata": {"resourceVersion": version}, "spec": tolerating(seconds)}))
    };
    for copies in [[copy("10", 60), copy("9", 5)], [copy("9", 5), copy("10", 60)]] {
        assert_eq!(
            answer(&[objects(), copies.into()].concat(), "--node a-1"),
            answer(&objects(), "--node a-1")
        );
    }
}

#[test]
fn what_is_no_dump_is_refused_with_the_way_out() {
    let dump = "Make a dump with:\n  kubectl get nodes,";
    let cases = [
        (
            "$ kubectl get po -A\nNAMESPACE   NAME   READY\nprod        web    1/1\n",
            ":2: this is kubectl's table",
            dump,
        ),
        (
            "Name:               a-1\nRoles:              <none>\n",
            ":1: this is the output of `kubectl describe`",
            dump,
        ),
        (
            "kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n",
            ":3: this is an unrendered template",
            "helm template",
        ),
        (
            "{{- if .Values.on }}\nkind: Pod\n{{- end }}\n",
            ":1: this is an unrendered template",
            "helm template",
        ),
        (
            "kind: Pod\nmetadata:\n  labels:\n    {{- include \"x\" . | nindent 4 }}\n  name: a\n",
            ":4: this is an unrendered",
            "helm",
        ),
        (
            "kind: Pod\nmetadata:\n  name: web-{{ .Values.n }}\n",
            ":1: this is an unrendered template",
            "helm template",
        ),
    ];
    for (text, cause, way_out) in cases {
        let ran = forecast(LOSS, text.as_bytes());
        assert!(ran.stderr.contains(way_out), "{}", ran.stderr);
        ran.refuses(cause);
    }
}

#[test]
fn a_flaw_deep_in_a_long_list_has_its_own_line() {
    let mut many = [zone("a", 2), replicas("web", &["a-1"; 2000], json!({}))].concat();
    many[1500]["spec"]["priority"] = json!("high");
    let json = String::from_utf8(list(&many)).unwrap();
    for text in [yaml(&serde_json::from_str(&json).unwrap()), json] {
        let line = text.lines().position(|line| line.contains("high")).unwrap() + 1;
        forecast(LOSS, text.as_bytes())
            .refuses(&format!("standard input:{line}: Pod web-1498: spec.priority"));
    }
}

#[test]
fn limits_hold_for_a_whole_input_however_it_is_divided() {
    let levels = (1..6).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let document = format!("---\nkind: ConfigMap\na0: &a0 x\n{}", levels.collect::<String>());
    forecast(LOSS, format!("{document}---\n{}", yaml_text()).as_bytes()).json();
    let files = tar(&vec![("a.yaml", document.clone().into_bytes()); 200]);
    for input in [document.repeat(200).into_bytes(), files] {
        run(command().args(["check", "-f", "-"]), &input)
            .refuses("the input's YAML aliases expand to over 8 MiB");
    }

    // Each member is within the limit, and so is the archive.
    let blank = gzip(&[b' '; 1 << 20]).repeat(50);
    let member = [gzip(b"{\"kind\": \"List\", \"items\": ["), blank, gzip(b"]}")].concat();
    forecast(LOSS, &gzip(&tar(&vec![("a.json.gz", member); 8])))
        .refuses("decompresses to over 400 times");
}

#[test]
fn input_past_a_limit_is_refused() {
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    forecast(LOSS, format!("{{\"items\": [{{\"data\": {deep}}}]}}").as_bytes())
        .refuses("nested over 120 deep");
    forecast(LOSS, format!("items:\n- data: {deep}\n").as_bytes()).refuses("nested over 120 deep");
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    std::io::Write::write_all(&mut encoder, &[b' '; 1 << 20]).unwrap();
    let blank = encoder.finish().unwrap();
    let bomb = |start: &str, megabytes| [gzip(start.as_bytes()), blank.repeat(megabytes)].concat();
    forecast(LOSS, &bomb("{\"items\": [\"", 70)).refuses("over 64 MiB");
    forecast(LOSS, &bomb("items:\n- a: b\n  ", 70)).refuses("over 64 MiB");
    forecast(LOSS, &bomb("a: '", 70)).refuses("over 64 MiB");
    forecast(LOSS, &bomb("{\"items\": [", 300)).refuses("decompresses to over 400 times its size");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        format!("steps:\n{}", "- {at: 0, action: restart-controller}\n".repeat(1001)),
    )
    .unwrap();
    forecast(&format!("--demo --scenario {}", file.path().display()), b"")
        .refuses("at most 1000 steps");
}
