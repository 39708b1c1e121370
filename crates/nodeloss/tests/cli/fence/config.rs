//! The fence configuration.

use std::path::Path;

use nodeloss_input::fence_config::{FenceConfig, SecretKey, Setting};
use nodeloss_model::{Node, Span};

use crate::run::{command, run};

const FORMAT_1: &str = include_str!("../../samples/fence-1.yaml");

fn read(bytes: &[u8]) -> FenceConfig {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    FenceConfig::read(file.path()).unwrap()
}

#[test]
fn format_1_opens_however_it_was_saved() {
    let config = read(FORMAT_1.as_bytes());
    let windows = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(read(windows.as_bytes()) == config && read(&utf16) == config);
    assert_eq!(
        (config.after, config.max_down_percent, config.max_fenced),
        (Some(Span::secs(30)), Some(40), Some(1))
    );

    let methods = |name: &str, power: &str| {
        let labels =
            [("node-restriction.kubernetes.io/power".into(), power.into())].into_iter().collect();
        config.methods_for(&Node { name: name.into(), labels, ..Node::default() })
    };
    let [ipmi, command] = &methods("db-1", "").unwrap()[..] else { panic!() };
    let [namespace, name, key] = ["kube-system", "bmc", "db-1"].map(str::to_owned);
    assert_eq!(ipmi.options["password"], Setting::Secret(SecretKey { namespace, name, key }));
    assert_eq!(
        (ipmi.timeout, ipmi.attempts, &*command.arguments.join(" ")),
        (Span::secs(30), 3, "--outlet 7")
    );
    let redfish = &methods("worker-2", "redfish").unwrap()[0].options;
    assert_eq!(redfish["ip"], Setting::Plain("worker-2.bmc.example".to_owned()));
    assert_eq!(redfish["password"], Setting::File(Path::new("/etc/bmc/worker-2").to_owned()));
    assert_eq!((methods("worker-2", "other"), methods("db-10", "redfish")), (None, None));
}

#[test]
fn the_default_timeout_outlasts_what_the_agent_waits() {
    let timeout = |agent: &str, options: &str| {
        let method = format!("{{agent: fence_{agent}, options: {{plug: vm, {options}}}}}");
        let config = read(
            format!("{{version: 1, nodes: [{{names: [a], methods: [{method}]}}]}}").as_bytes(),
        );
        config.methods_for(&Node { name: "a".into(), ..Node::default() }).unwrap()[0].timeout
    };
    let found =
        [("virsh", ""), ("aws", ""), ("azure_arm", ""), ("virsh", "power_timeout: 100, delay: 5")];
    assert_eq!(
        found.map(|(agent, options)| timeout(agent, options)),
        [60, 180, 450, 305].map(Span::secs)
    );
}

#[test]
fn the_schema_takes_the_frozen_sample_and_no_misspelling() {
    let schema = schemars::schema_for!(FenceConfig).to_value();
    let is_valid =
        |text: &str| jsonschema::is_valid(&schema, &serde_saphyr::from_str(text).unwrap());
    assert!(is_valid(FORMAT_1) && !is_valid(&FORMAT_1.replace("key: db-1", "kye: db-1")));
}

#[test]
fn what_could_fence_wrongly_is_refused_with_its_place() {
    let twins = "version: 1\nnodes:\n- {names: [a], methods: [{agent: x}]}\n- {names: [b], methods: [{agent: x}]}";
    let one_address = "version: 1\nnodes:\n- {names: [a], methods: [{agent: fence_ilo4, options: {ip: bmc, login: a}}]}\n\
                       - {names: [b], methods: [{agent: fence_redfish, options: {ipaddr: bmc}}]}";
    let changed = |old: &str, new: &str| FORMAT_1.replace(old, new);
    for (text, because) in [
        (
            changed("lanplus: 1", "missing_as_off: 1"),
            "nodes[0].methods[0]: the option \"missing_as_off\" is refused",
        ),
        (changed("lanplus: 1", "Missing-As-Off: 1"), "may still be running"),
        (changed("--outlet", "--missing-as-off"), "may still be running"),
        (changed("lanplus: 1", "action: reboot"), "nodeloss chooses the action"),
        (changed("/usr/local/bin/pdu", "sudo, /usr/sbin/fence_apc"), "reboots the machine"),
        (changed("lanplus: 1", "plug: 010"), "needs quotes"),
        (changed("lanplus: 1", "verbose: 1"), "write credentials out"),
        (changed("fencer", "\"x\\naction=reboot\""), "must be one line"),
        (changed("lanplus: 1", "\"a=b\": 1"), "only letters"),
        (changed("lanplus: 1", "passwd: hunter2"), "is a credential"),
        (changed("lanplus: 1", "pass: hunter2"), "is a credential"),
        (changed("lanplus: 1", "url: 'https://u:hunter2@pdu.example'"), "has a credential in it"),
        (changed("lanplus: 1", "password_script: echo hunter2"), "has a credential in it"),
        (changed("--outlet", "--password, hunter2, --outlet"), "has a credential in it"),
        (changed("[/usr/local/bin/pdu, --outlet, \"7\"]", "pdu --password hunter2"), "is a list"),
        (changed("lanplus: 1", "use_sudo: 1"), "would show in the process list"),
        (changed("lanplus: 1", "plug: \"2\""), "fence_ipmilan ignores the option \"plug\""),
        (changed("ssl_secure: true", "nodename: \"{node}\""), "fence_redfish ignores the option"),
        (changed("lanplus: 1", "ipaddr: 192.0.2.12"), "are the same option"),
        (changed("fence_ipmilan", "fence_virsh"), "has no machine to switch; give it `plug`"),
        (
            changed("\"{node}.bmc.example\"", "192.0.2.12\n      username: \"{node}\""),
            "all would switch the same machine",
        ),
        (one_address.to_owned(), "picks the same machine"),
        (changed("kube-system/bmc", "kube-system/../bmc"), "NAMESPACE/NAME"),
        (changed("node-restriction.kubernetes.io/", "example.com/"), "a kubelet may set the label"),
        (changed("\"{node}.bmc.example\"", "192.0.2.12"), "all would switch the same machine"),
        (changed("fence_redfish", "\"fence_{node}\""), "one program"),
        (twins.to_owned(), "a and b have the very same method"),
        (changed("version: 1", "version: 2"), "format 2"),
        (changed("version: 1", ""), "missing field `version`"),
        (
            changed("max-down: 40%", "max-down: 0.4"),
            "fence.yaml:4: max-down: 0.4 is not a whole percentage",
        ),
        (changed("max-fenced", "maxFences"), "unknown field `maxFences`"),
        (changed("after: 30s", ""), "a controller needs `after`"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("fence.yaml"), text).unwrap();
        let arguments = ["controller", "--mode=alongside", "--fence-config=fence.yaml"];
        let ran = run(command().current_dir(&folder).args(arguments), b"");
        assert!(
            ran.stderr.contains("fence.yaml") && !ran.stderr.contains("hunter2"),
            "{}",
            ran.stderr
        );
        ran.refuses(because);
    }
    run(command().args(["controller", "--mode=alongside"]), b"").refuses("--fence-config");
    run(command().args(["fence", "a-1"]), b"").refuses("or --confirmed-off");
}
