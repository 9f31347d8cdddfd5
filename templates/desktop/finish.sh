# Runs inside the new root, once the packages are installed and files/ is copied over it.

# The SDK looks for noVNC here.
for part in /usr/share/novnc/*; do
  [ "$part" = /usr/share/novnc/utils ] || ln -s "$part" /opt/noVNC/
done

# `launch` takes the name of a desktop entry. A package that really has one of these names replaces its entry.
add_name() {
  printf '[Desktop Entry]\nType=Application\nNoDisplay=true\nName=%s\nExec=%s\n' "$1" "$2" \
    > "/usr/share/applications/$1.desktop"
}
for name in chrome chromium-browser firefox firefox-esr google-chrome google-chrome-stable; do
  add_name $name "chromium --class=$name %U"
done
add_name mousepad "mousepad %U"
ln -s chromium /usr/bin/google-chrome

# Xfce's default themes are in packages of their own, and GTK brings these.
sed -i -E '/"(Icon)?ThemeName"/s/value="[^"]*"/value="Adwaita"/' /etc/xdg/xfce4/xfconf/xfce-perchannel-xml/xsettings.xml

# There is no mail program, and nothing would start a session again after a log-out.
rm /usr/share/applications/xfce4-mail-reader.desktop /usr/share/applications/xfce4-session-logout.desktop
