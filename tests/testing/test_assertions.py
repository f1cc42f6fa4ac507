import pytest

from rep.testing import assert_conforms


@pytest.mark.rep_cell(log_level="error")
def test_the_empty_log_of_a_quiet_cell_fails_and_says_why(rep_cell):
    with pytest.raises(AssertionError, match=r"nothing to judge: the log is empty.*log_level"):
        assert_conforms(rep_cell.log)


def test_a_log_that_cannot_be_read_fails_and_says_why(tmp_path):
    with pytest.raises(AssertionError, match=r"cannot read .*rep\.log: No such file"):
        assert_conforms(tmp_path / "rep.log")
    with pytest.raises(AssertionError, match="holds no lager record"):
        assert_conforms(b"hello\n")
