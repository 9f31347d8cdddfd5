# Makes an interactive shell run cells. $1 is the descriptor for its answers.

# Scripts use the low numbers for themselves.
exec 250>&"$1" 251>&2
eval "exec $1>&-"
set +o history
unset HISTFILE
__cell=0 __status=

# The shell comes back to its prompt however a cell ends.
__answer() {
  exec 2>&251
  builtin echo "$__cell $__status" >&250
  __status= PS0= PS1= PS2=
}
PROMPT_COMMAND='{ __status=${__status:-$?}; set +ex; } 2>/dev/null; __answer'

# Scripts call `exit` and use `set -e`. Either ends the cell, by an interrupt, and keeps the shell.
__leave_cell() {
  __status=$1
  set +e
  # The shell prints a new line when it is interrupted.
  exec 2>/dev/null
  builtin kill -INT $$
}
exit() {
  local status=${1-$?}
  if [[ $BASHPID == "$$" ]]; then __leave_cell "$status"; else builtin exit "$status"; fi
}
__on_error() {
  if [[ $- == *e* && $BASHPID == "$$" ]]; then __leave_cell "$1"; fi
}
set -E
trap '__on_error $?' ERR
