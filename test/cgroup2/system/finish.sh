# Runs inside the new root, once the packages are installed and files/ is copied over it.
set -eu

echo glovebox-cgroup2 > /etc/hostname
# With an id, and with no update pending, systemd skips its slow first-boot work.
systemd-id128 new > /etc/machine-id
/usr/lib/systemd/systemd-update-done
systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer fstrim.timer

# These came from the host, and can hold its addresses or a proxy's password.
rm -rf /etc/apt/apt.conf.d/99mmdebstrap /etc/apt/sources.list /etc/apt/sources.list.d /etc/resolv.conf
