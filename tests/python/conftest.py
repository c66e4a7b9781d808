import pytest

from installed import install_and_move


@pytest.fixture(params=["cpu", "vulkan"])
def backend(request):
    return request.param


@pytest.fixture(params=["reference", "cpu", "vulkan"])
def any_backend(request):
    return request.param


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The result of `cmake --install`, moved from where it was installed."""
    return install_and_move(tmp_path_factory.mktemp("installed"))
