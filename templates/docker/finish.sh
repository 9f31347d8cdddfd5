# Runs inside the new root, once the packages are installed.

getent group docker > /dev/null || groupadd --system docker
usermod --append --groups docker user
