"""A page of the manual, typed into a shell.

Its `sh` blocks are run, and a `text` block shows output of the `sh` block before it, with `...`
for what is left out. A `console` block has commands that need a real cluster.
"""

import re
import subprocess
import textwrap

from support.files import ROOT

_END = "--- end of block ---"
# What differs from run to run: a time, a duration, and a replacement pod's name.
_VARIES = re.compile(
    r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?|(?<= )(\d+m)?\d+[sm](?= |$)|(?<=-\d-)[a-z0-9]{5}\b"
)


def blocks(page):
    """Each block of commands, with the output that the page shows for it."""
    found = []
    for kind, text in re.findall(r"(?s)```(sh|text)\n(.*?) *```", (ROOT / page).read_text()):
        if kind == "sh":
            found.append((textwrap.dedent(text), ""))
        else:
            found[-1] = (found[-1][0], found[-1][1] + textwrap.dedent(text))
    return found


def run(page, env):
    """Run all the commands in one shell, and return what each block printed."""
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", _script(page)],
        cwd=ROOT,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout.split(_END)[:-1]


def follow(page, env):
    """Run the page, and find each line that it shows in the output, in the same order."""
    for (commands, shown), printed in zip(blocks(page), run(page, env), strict=True):
        rest = plain(printed)
        for line in filter(None, map(plain, re.split(r"\n|\.\.\.", shown))):
            assert line in rest, f"{line}\nis not in the output of\n{commands}\n{printed}"
            rest = rest.partition(line)[2]


def plain(text):
    return _VARIES.sub("*", " ".join(text.split()))


def _script(page):
    return "".join(f"{commands}echo '{_END}'\n" for commands, _ in blocks(page))
