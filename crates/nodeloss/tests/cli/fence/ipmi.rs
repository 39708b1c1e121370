//! The real `fence_ipmilan`, against OpenIPMI's simulated BMC on loopback.

use std::fs;
use std::net::UdpSocket;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use super::by_hand::lose;
use super::site::*;
use crate::build::*;
use crate::rig::*;

const PASSWORD: &str = "Zq7xKv9w";
const KG_KEY: &str = "a1b2c3d4e5f60718293a4b5c6d7e8f90";
const CONTROLLER: &str =
    "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 1 1 0 0x9f 1 1\nmc_enable 0x20\n";
/// The simulator's chassis: it takes the switch's file, then `get power` or `set power 0`.
const CHASSIS: &str = r#"read -r state < "$1"
case "$2 $3 $4" in
  "get power"*) if [ "$state" = on ]; then echo power:1; else echo power:0; fi ;;
  "set power 0") printf off > "$1" ;;
  "set power 1") printf on > "$1" ;;
esac
"#;

struct Bmc(Child);

impl Drop for Bmc {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn a_simulated_bmc_is_switched_with_a_secrets_password(rig: &Rig) {
    let Some(simulator) = program("fence_ipmilan").and(program("ipmi_sim")) else {
        return;
    };
    let Some(tool) = program("ipmitool") else { return };
    let folder = tempfile::tempdir().unwrap();
    let (here, switch) = (folder.path().display(), rig.sandbox.power_switch("bmc-1"));
    let port = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let lan = [
        "name \"bmc\"\nset_working_mc 0x20\nstartlan 1".to_owned(),
        format!("addr 127.0.0.1 {port}\npriv_limit admin\nallowed_auths_admin md5"),
        format!("bmc_key {KG_KEY}\nguid {}\nendlan", "1".repeat(32)),
        format!("chassis_control \"/bin/sh {here}/chassis {}\"", switch.display()),
        format!("user 2 true \"fencer\" \"{PASSWORD}\" admin 10 md5\n"),
    ];
    for (name, text) in
        [("lan", &*lan.join("\n")), ("controller", CONTROLLER), ("chassis", CHASSIS)]
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(simulator);
    command.args(["-n", "-c", "lan", "-f", "controller", "-s", "."]).current_dir(&folder);
    let _bmc = Bmc(command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap());

    rig.kubectl(&format!(
        "create secret generic bmc -n kube-system --from-literal=bmc-1={PASSWORD} --from-literal=kg={KG_KEY}"
    ));
    // It notes what the process list would show.
    let noting = folder.path().join("ipmitool");
    fs::write(
        &noting,
        format!("#!/bin/sh\necho \"$*\" >> {here}/arguments\nexec {} \"$@\"\n", tool.display()),
    )
    .unwrap();
    fs::set_permissions(&noting, fs::Permissions::from_mode(0o755)).unwrap();
    let secret = json!({"secret": "kube-system/bmc", "key": "{node}"});
    let options = json!({"ip": "127.0.0.1", "ipport": port, "lanplus": 1, "cipher": 3, "username": "fencer", "ipmitool_path": noting, "hexadecimal_kg": {"secret": "kube-system/bmc", "key": "kg"}, "power_wait": 0});
    let method = |key: &str| json!({"agent": "fence_ipmilan", "options": options.clone().with(json!({key: secret})), "attempts": 1});
    // The agent quotes the whole line of an option that it does not know.
    let methods = [method("passwort"), method("password").with(json!({"attempts": 3}))];
    let flag = config(rig, "ipmi", json!({"nodes": [{"names": ["bmc-1"], "methods": methods}]}));
    lose(rig, "bmc-1");
    let ran = rig.nodeloss(&format!("fence bmc-1 {flag} --yes"));
    let shown = format!("{}{}{}", ran.stdout, ran.stderr, rig.kubectl("get events -A"));
    assert!(shown.contains("withheld") && !shown.contains(PASSWORD), "{shown}");
    ran.text();
    assert_eq!((&*power(rig, "bmc-1"), is_tainted(rig, "bmc-1")), ("off", true));
    rig.nodeloss(&format!("unfence bmc-1 {flag}")).text();
    assert_eq!((&*power(rig, "bmc-1"), is_tainted(rig, "bmc-1")), ("on", false));
    let arguments = fs::read_to_string(folder.path().join("arguments")).unwrap();
    assert!(arguments.contains("chassis power off"), "{arguments}");
    assert!(!arguments.contains(PASSWORD) && !arguments.contains(KG_KEY), "{arguments}");
}
