"""The languages, their other names, and how each one's kernel is run."""

from .refusal import Refusal

KERNELS = "glovebox_interpreter.kernels"

COMMANDS = {
    # This one is the Python that pip installs for.
    "python": ["/usr/local/bin/python3", "-P", "-u", "-m", f"{KERNELS}.python"],
    "javascript": ["/usr/bin/python3", "-I", "-m", f"{KERNELS}.node", "javascript"],
    "typescript": ["/usr/bin/python3", "-I", "-m", f"{KERNELS}.node", "typescript"],
    "bash": ["/usr/bin/python3", "-I", "-m", f"{KERNELS}.bash"],
}
ALIASES = {
    "": "python",
    "py": "python",
    "python3": "python",
    "js": "javascript",
    "ts": "typescript",
    "sh": "bash",
}


def language_named(given: str | None) -> str:
    name = (given or "").strip().lower()
    language = ALIASES.get(name, name)
    if language not in COMMANDS:
        raise Refusal(400, f"There is no kernel for {name[:40]!r}. The languages are {', '.join(COMMANDS)}.")
    return language
