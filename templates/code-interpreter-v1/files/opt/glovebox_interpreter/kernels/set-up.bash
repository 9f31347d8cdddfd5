# Makes an interactive shell run cells. $1 is the descriptor for its answers.

# Scripts use the low numbers for themselves.
exec 250>&"$1" 251>&2
eval "exec $1>&-"
set +o history
unset HISTFILE
__asked=0 __status=
# The cell's own traps for EXIT and INT, which the shell must not be given.
declare -A __traps=()

# The shell comes back to its prompt however a cell ends.
__answer() {
  exec 2>&251
  builtin echo "$__asked $__status ${#__traps[@]}" >&250
  __status= PS0= PS1= PS2=
}
PROMPT_COMMAND='{ __status=${__status:-$?}; set +ex; builtin trap - INT DEBUG RETURN; } 2>/dev/null
set -E; builtin trap "$__ON_ERROR" ERR; __answer'

# Scripts call `exit` and use `set -e`. Either ends the cell, by an interrupt, and keeps the shell.
__leave_cell() {
  __status=$1
  set +e
  __run_trap EXIT "$1"
  builtin trap - INT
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
__ON_ERROR='__on_error $?'

__return() { return "$1"; }
__run_trap() {
  local __action=${__traps[$1]-}
  builtin unset "__traps[$1]"
  __return "$2" && :
  builtin eval -- "$__action"
}
# For a cell that has ended, or was interrupted, with traps left.
__end_cell() {
  if (($1 == 130)); then __run_trap INT "$1"; else builtin unset "__traps[INT]"; fi
  __leave_cell "$1"
}

# All of the above rests on INT and ERR, so a script's traps are fitted around it.
trap() {
  local - __action __signal __failed=0
  set +x
  if [[ ${1-} == -- ]]; then shift; elif [[ ${1-} == -?* ]]; then builtin trap "$@"; return; fi
  if (($# == 0)); then builtin trap; return; fi
  if (($# == 1)) || [[ $1 =~ ^[0-9]+$ ]]; then __action=-; else __action=$1; shift; fi
  for __signal; do
    case $((BASHPID == $$)):${__signal^^} in
      1:EXIT | 1:0) __traps[EXIT]=${__action/#-/} ;;
      1:INT | 1:SIGINT | 1:2) __traps[INT]=${__action/#-/} ;;
      1:ERR)
        # It is not for the `source` that runs the cell, which has no BASH_SOURCE.
        builtin trap "__error=\$?; if [[ \${BASH_SOURCE-} ]]; then __return \$__error && :; ${__action/#-/}
          fi; __on_error \$__error" ERR
        ;;
      # Nor is this one for the return from here.
      ?:RETURN) builtin trap "if [[ \${FUNCNAME-} != trap ]]; then :; ${__action/#-/}"$'\nfi' RETURN ;;
      *) builtin trap -- "$__action" "$__signal" || __failed=1 ;;
    esac
  done
  return "$__failed"
}
# Or its return would bring back the traps for DEBUG and RETURN that it has removed.
declare -ft trap
