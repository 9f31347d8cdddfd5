# Makes an interactive shell run cells. $1 is the descriptor for its answers.

# Scripts use the low numbers for themselves.
exec 250>&"$1"
eval "exec $1>&-"
set +o history
unset HISTFILE
__cell=0

# The shell comes back to its prompt however a cell ends.
__answer() {
  local status=${__status:-$?}
  set +e
  __status= PS0= PS1= PS2=
  builtin echo "$__cell $status" >&250
}
PROMPT_COMMAND=__answer

# Scripts call `exit` and use `set -e`. Either ends the cell, by an interrupt, and keeps the shell.
__leave_cell() {
  __status=$1
  set +e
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
