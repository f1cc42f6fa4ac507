"""Stop signals, as images and workload files write them."""

import pytest

from rep.model.signals import signal_number


@pytest.mark.parametrize(
    ("text", "number"),
    [("SIGQUIT", 3), ("winch", 28), ("2", 2), ("SIGUSR2", 12), ("SIGRTMIN+3", 37), ("RTMAX-1", 63)],
)
def test_a_signal_has_the_number_that_docker_gives_it(text, number):
    assert signal_number(text) == number


@pytest.mark.parametrize("text", ["", "0", "65", "SIG", "QUIT+1", "RTMAX+1", "SIGSTOPP", "-3", "³"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="is not a signal"):
        signal_number(text)
