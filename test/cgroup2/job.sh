# Runs in the guest, in the checkout. A guest that is not what it should be fails before any test can pass in it.
set -eu

require() {
  [ "$2" = "$3" ] || { echo "The guest's $1 is \"$2\", not \"$3\". Check test/cgroup2/system."; exit 1; }
}

echo "Linux $(uname -r), Node $(node --version)"
for program in systemctl crun runc; do "$program" --version | head -n 1; done

require "PID 1" "$(cat /proc/1/comm)" systemd
require "list of cgroup mounts" "$(findmnt -rn -t cgroup,cgroup2 -o FSTYPE,TARGET)" "cgroup2 /sys/fs/cgroup"
require "list of network devices" "$(ls /sys/class/net)" lo
# With swap on, a memory limit holds only if it covers swap too.
require "swap" "$(swapon --noheadings --show=TYPE)" partition

export GLOVEBOX_REQUIRE=container,crun,runc
node_modules/.bin/vitest run --config test/cgroup2/vitest.config.ts "$@"

# systemd removes a scope a moment after its last process ends.
leftovers() {
  systemctl list-units --all --plain --no-legend 'glovebox-*'
  find /sys/fs/cgroup -name 'glovebox-*'
  losetup --list
}
for _ in $(seq 30); do
  [ -n "$(leftovers)" ] || { echo "No scope, cgroup or loop device is left."; exit 0; }
  sleep 1
done
echo "The tests passed, but their servers left these behind:"
leftovers
exit 1
