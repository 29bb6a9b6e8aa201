import os

import pytest

from xrewrite.tools import opt

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("support")


@pytest.fixture
def command(capfd):
    """Runs xrewrite-opt in this process, and returns its status and its standard error."""

    def run(*words):
        status = opt.main(list(map(str, words)))
        return status, capfd.readouterr().err

    return run
