"""Many sandboxes may go on from the memory of one warm kernel. Each must then draw numbers of its own.

Import this before anything that imports `random`.
"""

import os
import sys
from typing import Any

WAS_IMPORTED_BY_SITE = "random" in sys.modules

import random  # noqa: E402

FIRST_STATE = random.getstate()


def renew_before_next_cell(shell: Any) -> None:
    """Whatever is slow is done now. A seed from a template's own start-up code stays."""
    import multiprocessing
    import ssl
    import tempfile

    import numpy as np

    is_random_seeded = _did_start_up_seed_random()
    # Seeding drops the sequence that came from the system.
    is_numpy_seeded = vars(np.random)["get_bit_generator"]().seed_seq is None
    # The first call makes OpenSSL's generator, which is slow.
    ssl.RAND_add(os.urandom(32), 32)

    def renew() -> None:
        shell.events.unregister("pre_execute", renew)
        if not is_random_seeded:
            random.seed()
        if not is_numpy_seeded:
            np.random.seed()
        ssl.RAND_add(os.urandom(32), 32)
        multiprocessing.current_process().authkey = os.urandom(32)
        tempfile._name_sequence = None  # pyright: ignore[reportAttributeAccessIssue]

    shell.events.register("pre_execute", renew)


def _did_start_up_seed_random() -> bool:
    if os.environ.get("PYTHONSTARTUP") and random.getstate() != FIRST_STATE:
        return True
    if not WAS_IMPORTED_BY_SITE:
        return False
    import subprocess

    # If `sitecustomize` seeded it, another Python starts in the same state.
    probe = [sys.executable, "-P", "-c", "import random; print(random.getstate())"]
    return str(FIRST_STATE).encode() in subprocess.run(probe, capture_output=True, check=False).stdout
