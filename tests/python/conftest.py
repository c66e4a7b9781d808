import pytest

from installed import install_and_move

# Software Vulkan spends its time compiling shaders.
VULKAN = pytest.param("vulkan", marks=pytest.mark.slow)


@pytest.fixture(params=["cpu", VULKAN])
def backend(request):
    return request.param


@pytest.fixture(params=["reference", "cpu", VULKAN])
def any_backend(request):
    return request.param


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The result of `cmake --install`, moved from where it was installed."""
    return install_and_move(tmp_path_factory.mktemp("installed"))
