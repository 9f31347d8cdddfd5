# Runs inside the new root, once the packages are installed and files/ is copied over it.
set -eu

ln -s /opt/glovebox_interpreter /usr/lib/python3/dist-packages/
/usr/bin/python3 -m compileall -q /opt/glovebox_interpreter

# Otherwise every sandbox would list the fonts for itself.
runuser -u user -- env HOME=/home/user python3 -c 'import matplotlib.font_manager'
