//! The faults that triage must name. Every script here runs inside the virtual machine.

use crate::cluster::IMPORT_IMAGE;

pub struct Fault {
    pub name: &'static str,
    /// Puts the fault in.
    pub script: &'static str,
    pub shows: Shows,
    pub cause: &'static str,
    /// As well as on the node. That takes minutes on an emulated CPU, so few faults have it.
    pub is_collected_over_ssh: bool,
    /// Words of a step that leaves something to its reader, and the script that does it.
    pub by_hand: &'static [(&'static str, &'static str)],
    /// Words of each step whose condition does not hold.
    pub skipped: &'static [&'static str],
    /// How the commands start that are printed to show the fault, and so must fail.
    pub failing: &'static [&'static str],
}

/// What the API shows before somebody runs triage.
pub enum Shows {
    NotReady,
    DiskPressure,
    /// Seconds.
    NothingFor(u64),
}

const fn fault(name: &'static str, cause: &'static str, script: &'static str) -> Fault {
    Fault {
        name,
        script,
        shows: Shows::NotReady,
        cause,
        is_collected_over_ssh: false,
        by_hand: &[],
        skipped: &[],
        failing: &[],
    }
}

/// The kubelet deletes the only image to make room.
const UNFILL: &[(&str, &str)] =
    &[("Delete or move the files", "rm -r /var/tmp/fill"), ("Delete old journals", IMPORT_IMAGE)];

pub const FAULTS: &[Fault] = &[
    Fault {
        is_collected_over_ssh: true,
        ..fault("kubelet-stopped", "kubelet-stopped", "systemctl stop kubelet")
    },
    fault("kubelet-frozen", "kubelet-stopped", "systemctl kill --kill-whom=main -s STOP kubelet"),
    fault("containerd-stopped", "runtime-down", "systemctl stop containerd"),
    Fault {
        skipped: &["Only if it hangs again", "After a reboot"],
        ..fault(
            "containerd-frozen",
            "runtime-hung",
            "systemctl kill --kill-whom=main -s STOP containerd",
        )
    },
    fault(
        "unknown-flag",
        "kubelet-config",
        "echo KUBELET_EXTRA_ARGS=--network-plugin=cni > /etc/default/kubelet
         systemctl restart kubelet",
    ),
    Fault {
        by_hand: &[("remove maxPods", "sed -i /^maxPods/d /var/lib/kubelet/config.yaml")],
        ..fault(
            "bad-config",
            "kubelet-config",
            "echo 'maxPods: many' >> /var/lib/kubelet/config.yaml; systemctl restart kubelet",
        )
    },
    Fault {
        // The kubelet renews its Lease before each crash, so the node stays Ready.
        shows: Shows::NothingFor(45),
        ..fault(
            "state-file",
            "kubelet-config",
            "sed -i s/none/static/ /var/lib/kubelet/cpu_manager_state; systemctl restart kubelet",
        )
    },
    fault(
        "swap-on",
        "swap-enabled",
        "fallocate -l 64M /swapfile; chmod 600 /swapfile; mkswap -q /swapfile
         echo '/swapfile none swap sw 0 0' >> /etc/fstab
         systemctl daemon-reload; swapon -a; systemctl restart kubelet",
    ),
    Fault {
        by_hand: &[("install the plugin", "mv /root/10-bridge.conflist /etc/cni/net.d/")],
        ..fault("cni-missing", "cni-not-ready", "mv /etc/cni/net.d/10-bridge.conflist /root/")
    },
    Fault {
        by_hand: &[("firewall", "iptables -D OUTPUT -p tcp ! --sport 22 -d 10.0.2.100 -j DROP")],
        skipped: &["If every node fails"],
        failing: &["curl"],
        ..fault(
            "api-blocked",
            "api-unreachable",
            "iptables -I OUTPUT -p tcp ! --sport 22 -d 10.0.2.100 -j DROP",
        )
    },
    Fault {
        by_hand: &[("commented out in /etc/hosts", "sed -i 's/^#10/10/' /etc/hosts")],
        skipped: &["If every node fails"],
        failing: &["getent"],
        ..fault(
            "api-name",
            "api-unreachable",
            "sed -i 's/^10.0.2.100/#&/' /etc/hosts; systemctl restart kubelet",
        )
    },
    Fault {
        by_hand: &[("restore the host's name", "hostname oak-1")],
        ..fault("renamed", "node-name-mismatch", "hostname elm-1; systemctl restart kubelet")
    },
    Fault {
        shows: Shows::DiskPressure,
        by_hand: UNFILL,
        ..fault(
            "disk-full",
            "disk-full",
            "mkdir /var/tmp/fill
             for size in 512M 32M 1M 4K; do
               while fallocate -l $size /var/tmp/fill/$((++n)); do :; done
             done",
        )
    },
    Fault {
        shows: Shows::DiskPressure,
        by_hand: UNFILL,
        ..fault(
            "inodes-used-up",
            "inodes-exhausted",
            r#"mkdir /var/tmp/fill; perl -e '$n++ while open F, ">", "/var/tmp/fill/$n.tmp"'"#,
        )
    },
    Fault {
        by_hand: &[("Stop that process", "systemctl stop leak")],
        // It takes every ID and ends the kubelet. Later it frees 40, so that somebody can log in.
        shows: Shows::NothingFor(70),
        ..fault(
            "pids-used-up",
            "pids-exhausted",
            r#"sysctl -q kernel.pid_max=1000
               systemd-run -q --unit=leak -p TasksMax=infinity perl -e '
                 sub take {
                   my $end = time + shift;
                   while (time < $end) {
                     $pid = fork;
                     defined $pid ? $pid ? push @kids, $pid : sleep : select undef, undef, undef, 0.02;
                   }
                 }
                 sleep 2; take 15; kill 15, $ARGV[0]; take 45;
                 kill 9, splice @kids, 0, 40; wait for 1..40; sleep' "$(pidof kubelet)""#,
        )
    },
    Fault {
        // The node stays Ready. errors=remount-ro in fstab does the rest.
        shows: Shows::NothingFor(30),
        ..fault(
            "read-only",
            "filesystem-read-only",
            "sync; echo test > /sys/fs/ext4/vda/trigger_fs_error",
        )
    },
    fault("clock-ahead", "clock-skew", "date -s '+2 years'; systemctl restart kubelet"),
];
