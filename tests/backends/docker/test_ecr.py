import pytest

from rep.backends.docker.images import Login, _pull_error

IMAGE = "123456789012.dkr.ecr.eu-west-1.amazonaws.com/app:1"


@pytest.mark.parametrize(
    ("image", "user", "is_named"),
    [(IMAGE, "AKIAEXAMPLE", True), (IMAGE, "AWS", False), ("registry.test/app:1", "me", False)],
)
def test_a_failed_pull_says_that_aws_keys_are_not_exchanged(image, user, is_named):
    text = str(_pull_error(image, "denied for s3cret", Login(user, "s3cret")))
    assert ("ECR token" in text) == is_named
    assert "s3cret" not in text
