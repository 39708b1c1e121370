#!/usr/bin/env bash
# Builds the node's disk, kernel and initrd in the current folder, unless this very script has built them already.
# Needs root. It starts no service and mounts no disk.
# Usage: image.sh KUBELET KUBEADM
set -euo pipefail
recipe=$(sha256sum "$0" "$1" "$2" | cut -c-64)
[ "$(cat recipe 2>/dev/null)" != "$recipe" ] || exit 0
rm -f recipe

# It has neither crictl nor an NTP client, so that the repairs must do without them.
packages=systemd-sysv,udev,dbus,kmod,procps,iproute2,iptables,conntrack,e2fsprogs,util-linux-extra,openssh-server,openssl,curl,sudo
packages+=,linux-image-cloud-amd64,containerd,runc,containernetworking-plugins,busybox-static
if [ "$(cat packages 2>/dev/null)" != "$packages" ]; then
  rm -rf --one-file-system packages root
  mmdebstrap --variant=apt --aptopt='Acquire::Check-Valid-Until "false"' --aptopt='Acquire::Check-Date "false"' \
    --include="$packages" bookworm root
  echo "$packages" > packages
fi

[ -f key ] || ssh-keygen -q -t ed25519 -N '' -f key
put() { mkdir -p "root$(dirname "$1")"; rm -f "root$1"; cat > "root$1"; }
install -D -m 600 key.pub root/root/.ssh/authorized_keys
install "$1" "$2" root/usr/bin/
put /etc/hostname <<< oak-1
put /etc/hosts <<< $'127.0.0.1 localhost\n10.0.2.15 oak-1\n10.0.2.100 api.nodeloss.test'
put /etc/resolv.conf <<< $'nameserver 10.0.2.100\noptions timeout:1 attempts:1'
put /etc/fstab <<< '/dev/vda / ext4 errors=remount-ro 0 1'
put /etc/systemd/network/eth0.network <<< $'[Match]\nName=eth0\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.100'
put /etc/sysctl.d/k8s.conf <<< 'net.ipv4.ip_forward = 1'
put /etc/modules-load.d/k8s.conf <<< $'overlay\nbr_netfilter'
put /etc/cni/net.d/10-bridge.conflist <<'END'
{"cniVersion": "1.0.0", "name": "bridge", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.1.0/24"}}]}
END
put /etc/containerd/config.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "nodeloss.test/pause:1"
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
END
# These two follow the files in upstream's kubelet and kubeadm packages.
put /lib/systemd/system/kubelet.service <<'END'
[Unit]
Description=kubelet: The Kubernetes Node Agent
Documentation=https://kubernetes.io/docs/
Wants=network-online.target
After=network-online.target
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
StartLimitInterval=0
RestartSec=10
[Install]
WantedBy=multi-user.target
END
put /lib/systemd/system/kubelet.service.d/10-kubeadm.conf <<'END'
[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
END
mkdir -p root/etc/kubernetes/manifests root/var/log/journal
# Until the node has joined, the kubelet would only use up the CPU by failing.
systemctl -q --root root disable kubelet
systemctl -q --root root enable systemd-networkd
systemctl -q --root root mask systemd-networkd-wait-online serial-getty@ttyS0 getty@tty1 {apt-daily,apt-daily-upgrade,e2scrub_all}.timer

# One busybox image, which is both the sandbox and the workload.
mkdir -p layer/bin image
cp root/bin/busybox layer/bin/
for name in sh sleep httpd; do ln -sf busybox "layer/bin/$name"; done
tar -C layer -cf image/layer.tar bin
jq -n --arg id "sha256:$(sha256sum < image/layer.tar | cut -c-64)" '{architecture: "amd64", os: "linux",
  config: {Cmd: ["/bin/sleep", "2147483647"], Env: ["PATH=/bin"]}, rootfs: {type: "layers", diff_ids: [$id]}}' > image/config.json
echo '[{"Config": "config.json", "RepoTags": ["nodeloss.test/pause:1"], "Layers": ["layer.tar"]}]' > image/manifest.json
tar -C image -cf root/root/image.tar config.json manifest.json layer.tar

cp root/boot/vmlinuz-* vmlinuz
cp root/boot/initrd.img-* initrd
rm -f disk
mke2fs -q -t ext4 -N 24000 -d root disk 3G   # few inodes, so that they are quick to use up
echo "$recipe" > recipe
