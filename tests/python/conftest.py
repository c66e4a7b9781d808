import pytest


@pytest.fixture(params=["cpu", "vulkan"])
def backend(request):
    return request.param


@pytest.fixture(params=["reference", "cpu", "vulkan"])
def any_backend(request):
    return request.param
