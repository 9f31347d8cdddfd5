# Runs inside the new root, once the packages are installed and files/ is copied over it.
set -eu

chmod 440 /etc/sudoers.d/user
rm -f /etc/skel/.bash_logout
cp /etc/skel/.profile /etc/skel/.bashrc /root/
useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash user
chmod 755 /home/user

# Debian's own pip cannot upgrade a module that apt installed. One that lives in /usr/local shadows it instead.
python3 -m venv --system-site-packages --without-scm-ignore-files /usr/local
rm /usr/local/bin/[Aa]ctivate*

mkdir /code
find /usr/local /code -type d -exec chmod 777 {} +
chown -hR user:user /usr/local/bin/* /usr/local/lib/python3*/site-packages

# These came from the host, and can hold its name, its addresses or a proxy's password.
rm -f /etc/apt/apt.conf.d/99mmdebstrap /etc/apt/sources.list /etc/resolv.conf
find /etc/apt/sources.list.d -type f ! -name debian.sources -delete
find /var/log -type f -delete
touch /etc/resolv.conf
chmod 644 /etc/hostname

# The lane supplies /dev.
find /dev -mindepth 1 -delete
