"""What the processes log of the libraries under them."""

import json
import subprocess
import sys

PROGRAM = """
import logging
from kopf._cogs.clients import errors
from migwright import logs

logs.configure()
for error in (errors.APITooManyRequestsError, errors.APIForbiddenError):
    logging.getLogger("kopf._cogs.clients.watching").error(f"will retry: {error.__name__}()")
"""


def test_being_told_to_try_again_later_is_a_warning_and_a_refusal_is_an_error():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)

    assert [json.loads(line)["level"] for line in done.stderr.splitlines()] == ["warning", "error"]
