# Commands read this file too, so they see whatever an installer appends to it.
if [[ $- == *i* ]]; then
  HISTCONTROL=ignoreboth
  alias ls='ls --color=auto'
fi
