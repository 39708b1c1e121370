//! Addresses for the simulated nodes, in a network namespace of this process's own. A connection to
//! one of them is real, and cannot leave the namespace. It needs Linux, `unshare` and `ip`.

use std::io::Read;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::{Error, Programs, Result};

/// Names the namespace of the process that made this one's.
const OUTSIDE: &str = "NODELOSS_OUTER_NETWORK";
const OWN_NAMESPACE: &str = "/proc/self/ns/net";
const FIRST_NODE: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const KUBELET_PORT: u16 = 10250;

/// How a node's address answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Up,
    /// Its packets are lost.
    Dropping,
    /// A connection fails at once, with `EHOSTUNREACH`.
    Unreachable,
}

pub struct Network {
    bytes_received: Arc<AtomicUsize>,
}

impl Network {
    /// Runs this program again, in a new namespace. Add its arguments.
    pub fn command() -> Result<Command> {
        let mut command = Command::new(Programs::locate("unshare")?);
        command.args(["--map-root-user", "--net"]).arg(std::env::current_exe()?);
        command.env(OUTSIDE, std::fs::read_link(OWN_NAMESPACE)?);
        Ok(command)
    }

    /// `None` unless [`Self::command`] started this process. Call it once.
    pub fn set_up() -> Result<Option<Self>> {
        let own = std::fs::read_link(OWN_NAMESPACE)?;
        if std::env::var_os(OUTSIDE).is_none_or(|outside| outside == own) {
            return Ok(None);
        }
        for arguments in [
            "link set lo up",
            "link add lost type veth peer name nowhere",
            "link set lost up arp off",
            "link set nowhere up",
            "address add 10.1.0.1/32 dev lost",
            "route add local 10.0.0.0/16 dev lo table main",
        ] {
            ip(arguments)?;
        }
        let kubelets = TcpListener::bind((Ipv4Addr::UNSPECIFIED, KUBELET_PORT))?;
        let bytes_received = Arc::new(AtomicUsize::new(0));
        let counted = bytes_received.clone();
        std::thread::spawn(move || {
            for mut stream in kubelets.incoming().flatten() {
                drop(stream.set_read_timeout(Some(std::time::Duration::from_secs(1))));
                counted.fetch_add(stream.read(&mut [0; 64]).unwrap_or(0), Ordering::Relaxed);
            }
        });
        Ok(Some(Self { bytes_received }))
    }

    /// The status that gives a Node the address with this number.
    pub fn status(&self, number: usize) -> Value {
        json!({
            "addresses": [{"type": "InternalIP", "address": address(number)}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
        })
    }

    pub fn set(&self, number: usize, link: Link) -> Result<()> {
        let address = address(number);
        ip(&match link {
            Link::Up => format!("route replace local {address} dev lo table main"),
            Link::Dropping => format!("route replace {address} dev lost"),
            Link::Unreachable => format!("route replace unreachable {address}"),
        })
    }

    /// What all connections to the kubelets' port have sent.
    pub fn bytes_received(&self) -> usize {
        self.bytes_received.load(Ordering::Relaxed)
    }
}

fn address(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_NODE.to_bits() + number as u32)
}

fn ip(arguments: &str) -> Result<()> {
    let output = Command::new(Programs::locate("ip")?).args(arguments.split(' ')).output()?;
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    output
        .status
        .success()
        .then_some(())
        .ok_or(Error::Program { program: format!("ip {arguments}"), log })
}
