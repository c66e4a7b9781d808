"""Fails each Vulkan call of a load and a run in turn. test_faults.py runs it in a new process."""

import ctypes
import itertools
import sys

import numpy as np

import nybble

OUT_OF_DEVICE_MEMORY, DEVICE_LOST = -2, -4
# In the order in which they first happen, since a device is opened only once.
CALLS = """CreateInstance EnumeratePhysicalDevices CreateDevice AllocateMemory
    CreateDescriptorSetLayout CreatePipelineLayout CreatePipelineCache MapMemory CreateShaderModule
    CreateComputePipelines CreateBuffer BindBufferMemory CreateDescriptorPool AllocateDescriptorSets
    CreateCommandPool CreateFence AllocateCommandBuffers BeginCommandBuffer EndCommandBuffer
    QueueSubmit WaitForFences ResetFences"""

loader_path, model_path = sys.argv[1:]
loader = ctypes.CDLL(loader_path)  # From now on, this is libvulkan.so.1.
loader.fail_calls.restype = ctypes.c_bool
feeds = {"x": np.linspace(-1, 1, 3 * 16, dtype=np.float32).reshape(3, 16)}
[expected] = nybble.Session(model_path, "reference").run(None, feeds)


def assert_right(session):
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-4, atol=1e-5)


def attempt(call, successes, result):
    """The session if it loaded, and the error's message if the fault was reached."""
    name, session, message = f"vk{call}".encode(), None, None
    loader.fail_calls(name, successes, result)
    try:
        session = nybble.Session(model_path, "vulkan", strict=True)
        assert_right(session)
    except nybble.DeviceError as error:
        message = str(error)
    assert loader.fail_calls(b"", 0, 0) == (message is not None), (call, successes, message)
    return session, message


def fail_in_turn(call, result, most):
    for successes in itertools.islice(itertools.count(), most):
        session, message = attempt(call, successes, result)
        if message is None:
            assert successes > 0, f"{call} is never called"
            return
        yield session, message


for position, call in enumerate(CALLS.split()):
    # A call that succeeds once is not made again for the first few.
    for session, message in fail_in_turn(call, OUT_OF_DEVICE_MEMORY, 1 if position < 10 else 50):
        assert "out of device memory" in message, message
        if session and position >= 10:
            assert_right(session)

for call in ["QueueSubmit", "WaitForFences"]:
    for session, message in fail_in_turn(call, DEVICE_LOST, 50):
        assert "the device was lost" in message, message
        if session:
            with np.testing.assert_raises_regex(nybble.DeviceError, "the device was lost"):
                session.run(None, feeds)
        assert_right(nybble.Session(model_path, "vulkan"))
print("recovered")
