#!/bin/sh
# The guest's first process. If it ends, the kernel panics and QEMU exits.
set -eu
export PATH=/bin:/usr/bin:/usr/sbin

/bin/busybox --install -s /bin
mkdir -p /dev /proc /run /sys /tmp /var/log /etc/kubernetes/manifests
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mount --make-rshared /
modprobe -a virtio_pci virtio_net veth overlay

# There is no default route. QEMU takes the pods for neighbours of the node, which therefore
# answers for their addresses.
hostname -F /etc/hostname
ip link set lo up
ip address add "$(cat /etc/address)/16" dev eth0
ip link set eth0 up
sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.eth0.proxy_arp=1

# Processor time is scarce here, and memory is not.
export GOGC=400
containerd --log-level=warn &
until [ -S /run/containerd/containerd.sock ]; do
  sleep 0.2
done
for archive in /images/*; do
  ctr --namespace=k8s.io images import "$archive"
done
# A page counts against whoever read it first, and a container must pay for its own program.
sync
echo 1 >/proc/sys/vm/drop_caches

kubelet --config=/etc/kubernetes/kubelet.json --kubeconfig=/etc/kubernetes/kubeconfig \
  --node-ip="$(cat /etc/address)" --housekeeping-interval=1m
