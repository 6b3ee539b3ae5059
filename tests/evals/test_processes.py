from pathlib import Path

import pytest

from otelcost.evals.processes import CutShortError, Processes


@pytest.mark.parametrize("command", ["yes", "yes >&2", "head -c 67108865 /dev/zero"])
def test_a_command_that_prints_past_the_limit_is_stopped(command):
    with pytest.raises(CutShortError, match="limit of 64 MiB"):
        Processes().run(command, "", Path(), timeout=60)


def test_a_slow_command_gets_all_of_a_long_input_and_keeps_what_it_printed_first():
    printed = Processes().run("printf first; sleep 0.3; cat", "é" * 500_000, Path(), timeout=60).output
    assert printed == "first" + "é" * 500_000
