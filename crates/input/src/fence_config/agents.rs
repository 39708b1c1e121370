//! What the ClusterLabs fence agents do with their options. The source is `lib/fencing.py.py`,
//! `agents/` and `tests/data/metadata/` in ClusterLabs/fence-agents.

/// How an agent tells which machine is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// By the address of the machine's own management controller. It ignores `plug`.
    Address,
    /// As `Address`, through `ipmitool`, or by a `target` behind that address.
    Ipmi,
    /// As `Address`, and by `systems_uri` among the systems at that address.
    Redfish,
    /// By `plug`: an outlet, a blade, a virtual machine or an instance.
    Plug,
    /// `fence_dummy`, whose machine is a file.
    File,
}

/// Each name follows `fence_`.
const FAMILIES: [(Family, &str); 5] = [
    (
        Family::Address,
        "alom amt amt_ws drac drac5 ilo ilo2 ilo_mp ilo_ssh ilo3_ssh ilo4_ssh ilo5_ssh rsa rsb",
    ),
    (Family::Ipmi, "idrac ilo3 ilo4 ilo5 imm ipmilan ipmilanplus"),
    (Family::Redfish, "redfish"),
    (
        Family::Plug,
        "aliyun apc apc_snmp aws aws_vpc_net azure_arm bladecenter brocade cdu cisco_mds cisco_ucs \
         compute crosslink cyberpower_ssh docker eaton_snmp eaton_ssh ecloud emerson eps epsr2 gce \
         hds_cb hetzner_cloud hpblade ibm_powervs ibm_vpc ibmblade ibmz ifmib ilo_moonshot \
         intelmodular ipdu ironic kubevirt ldom lindypdu lpar netio nutanix_ahv openstack ovm \
         powerman pve raritan raritan_px3 rhevm sanbox2 sbd shelly_gen2 skalar tripplite_snmp vbox \
         virsh virt vmware vmware_rest vmware_soap vmware_vcloud wti xenapi xvm zvmip",
    ),
    (Family::File, "dummy"),
];

/// The options that say where a `plug` is to be found.
const PLUG_SCOPES: &str = "ip ipport switch managed suborg region region_name zone project \
    project_name plugzonemap resourcegroup subscriptionid cloud openrc auth_url namespace \
    kubeconfig instance crn session_url pve_node unix_socket vmware_datacenter crosscableip devices";

/// These are off by default, and agents take any value for on, even `false`.
const ON_BY_PRESENCE: &str = "aptpl baremetalsolution crashdump disable_http_filter disable_ssl \
    earlyexit force graceful help ignore_instance_state ignore_tag_write_failure inet4_only \
    inet6_only insecure invert_sg_removal load_on_activate msi network_fencing notls \
    onfence_poweroff port_as_ip pve_node_auto quiet readonly secure skip_race_check ssh ssl \
    ssl_insecure ssl_secure stackdriver_logging sudo suppress_errors unfence_ignore_restore \
    use_cookies use_sudo version";

/// How often an agent asks whether the power has changed, unless `power_timeout` says otherwise.
const USUAL_POLLS: i64 = 20;
const POLLS: [(i64, &str); 6] = [
    (30, "ibm_vpc sbd"),
    (40, "kubevirt"),
    (60, "aliyun aws gce nutanix_ahv openstack"),
    (120, "ibm_powervs"),
    (150, "azure_arm"),
    (300, "ibmz"),
];

/// One of the agents that these tables know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Agent<'a> {
    /// Without `fence_`.
    pub name: &'a str,
    pub family: Family,
}

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

impl<'a> Agent<'a> {
    /// `program` is a name or a path.
    pub(super) fn named(program: &'a str) -> Option<Self> {
        let name = program.rsplit('/').next()?.strip_prefix("fence_")?;
        let (family, _) = FAMILIES.iter().find(|(_, names)| has(names, name))?;
        Some(Self { name, family: *family })
    }

    /// Whether it uses this option, by its [`canonical`] name, to pick a machine.
    pub(super) fn picks_by(self, option: &str) -> bool {
        match (self.family, option) {
            (Family::File, _) => option == "status_file",
            (Family::Plug, "plug") => true,
            (Family::Plug, "uuid") => self.name == "openstack",
            (Family::Plug, "nodename") => self.name == "pve",
            (Family::Plug, _) => has(PLUG_SCOPES, option),
            (_, "ip" | "ipport") | (Family::Ipmi, "target") | (Family::Redfish, "systems_uri") => {
                true
            }
            _ => false,
        }
    }

    /// The option without which it has no machine to switch.
    pub(super) fn main_option(self) -> &'static str {
        match self.family {
            Family::Address | Family::Ipmi | Family::Redfish => "ip",
            Family::Plug => "plug",
            Family::File => "status_file",
        }
    }
}

pub(super) fn polls(agent: Option<Agent<'_>>) -> i64 {
    let row = POLLS.iter().find(|(_, names)| agent.is_some_and(|agent| has(names, agent.name)));
    row.map_or(USUAL_POLLS, |(polls, _)| *polls)
}

/// An option's name in lower case, with underscores, and in its current spelling.
pub fn canonical(option: &str) -> String {
    let name = option.to_ascii_lowercase().replace('-', "_");
    let current = match &*name {
        "ipaddr" => "ip",
        "port" => "plug",
        "login" => "username",
        "passwd" => "password",
        "passwd_script" => "password_script",
        "sudo" => "use_sudo",
        other => other,
    };
    current.to_owned()
}

/// Agents strip spaces and one pair of double quotes from a value.
pub fn is_false(value: &str) -> bool {
    has("0 no off false", &value.trim().trim_matches('"').to_ascii_lowercase())
}

/// Whether this line would turn on a switch that it means to turn off.
pub fn must_be_left_out(agent: Option<Agent<'_>>, option: &str, value: &str) -> bool {
    let option = canonical(option);
    let reads_the_value = option == "ssl" && agent.is_some_and(|agent| agent.name == "zvmip");
    has(ON_BY_PRESENCE, &option) && is_false(value) && !reads_the_value
}
