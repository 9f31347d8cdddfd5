"""The JavaScript and TypeScript kernel. Its cells run in Node, by the programs in javascript/."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import FrameType
from typing import override

from ..protocol import Json, Variables
from .child import ChildKernel, run_kernel, spawn

LANGUAGE = sys.argv.pop(1)
RUNNER = Path(__file__).with_name("javascript") / "runner.mjs"
FLAGS = [
    # Ending a busy loop from outside skips the bookkeeping that this would check.
    "--no-force-async-hooks-checks",
    "--experimental-import-meta-resolve",
]


class NodeKernel(ChildKernel):
    language_info = {"name": LANGUAGE}  # noqa: RUF012

    @override
    def start_child(self, requests: int, answers: int) -> subprocess.Popen[bytes]:
        interrupts, self._interrupts = os.pipe()
        descriptors = [requests, answers, interrupts]
        return spawn(
            "/usr/bin/node", *FLAGS, str(RUNNER), LANGUAGE, *map(str, descriptors), descriptors=descriptors
        )

    @override
    def run_cell(self, code: str, variables: Variables) -> Json:
        self.tell(json.dumps({"code": code, "number": self.execution_count, **variables}))
        outcome: Json = json.loads(self.read_answer())
        return outcome

    @override
    def on_interrupt(self, _number: int, _frame: FrameType | None) -> None:
        os.write(self._interrupts, b"!")


run_kernel(NodeKernel)
