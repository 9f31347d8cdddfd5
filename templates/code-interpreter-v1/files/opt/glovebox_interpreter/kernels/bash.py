"""The Bash kernel. Its shell is interactive, since any other would exit at an interrupt."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import override

from ..protocol import Json, Variables
from .child import ChildKernel, run_kernel, spawn

SET_UP = Path(__file__).with_name("set-up.bash")
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class BashKernel(ChildKernel):
    language_info = {"name": "bash"}  # noqa: RUF012
    _asked = 0

    @override
    def start_child(self, requests: int, answers: int) -> subprocess.Popen[bytes]:
        self._script = Path(sys.argv[-1]).with_name("cell")
        self.tell(f"source {SET_UP} {answers}")
        return spawn(
            "/bin/bash", "--login", "--noediting", "-i", "+m", "+H", descriptors=[answers], stdin=requests
        )

    @override
    def run_cell(self, code: str, variables: Variables) -> Json:
        # Bash takes a carriage return for part of a word.
        self._script.write_bytes(code.replace("\r\n", "\n").encode())
        lasting, passing = _assignments(variables["lasting"]), _assignments(variables["passing"])
        export = f"export {lasting};" if lasting else ""
        status, has_traps = self._ask(f"{export} {passing} source {self._script}")
        while has_traps:
            status, has_traps = self._ask(f"{passing} __end_cell {status}")
        if status == "0":
            return {}
        return {"error": {"ename": "CommandError", "evalue": f"exit status {status}", "traceback": []}}

    def _ask(self, command: str) -> tuple[str, bool]:
        """The command's status, and whether the cell has traps left."""
        self._asked += 1
        self.tell(f"__asked={self._asked}; {command} </dev/null")
        # An interrupt that comes late makes the shell answer once more for the last command.
        while (answer := self.read_answer().split())[0] != str(self._asked):
            pass
        return answer[1], answer[2] != "0"


def _assignments(variables: dict[str, str]) -> str:
    return " ".join(
        f"{name}={shlex.quote(value)}" for name, value in variables.items() if NAME.fullmatch(name)
    )


run_kernel(BashKernel)
