import pytest

from tests.support.invalid_desires import INVALID_DESIRES


async def test_the_real_bbs_refuses_definitions_in_the_words_that_ours_uses(plane):
    said = []
    for definition, _ in INVALID_DESIRES:
        with pytest.raises(AssertionError, match="InvalidRequest") as failure:
            await plane.cfdot.desire(definition)
        said.append(str(failure.value).partition("Message: ")[2].splitlines()[0])
    assert said == [message for _, message in INVALID_DESIRES]
