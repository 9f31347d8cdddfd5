"""Run in the first Python kernel, before anyone has the sandbox."""

import gc
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.core.interactiveshell import InteractiveShell

from .seeds import renew_before_next_cell


def warm_up() -> None:
    shell: Any = InteractiveShell.instance()
    # These load the inline backend, and the code that renders tables.
    plt.close(plt.figure())
    shell.display_formatter.format(pd.DataFrame({"a": [1]}))
    # The user's first cell is number 1, and finds no earlier result.
    shell.reset()
    renew_before_next_cell(shell)
    # No collection need walk through those modules again.
    gc.freeze()
