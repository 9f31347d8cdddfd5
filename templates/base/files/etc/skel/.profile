if [ -d "$HOME/.local/bin" ]; then PATH="$HOME/.local/bin:$PATH"; fi
if [ -n "${BASH-}" ] && [ -r "$HOME/.bashrc" ]; then . "$HOME/.bashrc"; fi
