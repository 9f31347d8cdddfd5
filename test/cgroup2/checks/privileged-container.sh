# PID 1 of a stand-in for a privileged container: a cgroup namespace whose root holds processes, and no systemd.
# It starts in new PID and mount namespaces, in a subgroup of a service that systemd delegated to it.
set -eu

service=/sys/fs/cgroup$(dirname "$(cut -d: -f3 /proc/self/cgroup)")
echo "+memory +pids +cpu +cpuset" > "$service/cgroup.subtree_control"
mkdir "$service/container"
echo 2G > "$service/container/memory.max"
echo 0 > "$service/container/cgroup.procs"

exec unshare --cgroup sh -ec '
  umount /sys/fs/cgroup
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount -t tmpfs tmpfs /run
  touch /run/ready
  while :; do sleep 1; done'
