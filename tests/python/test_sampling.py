"""Operators that resize, unpool, sample and transform, against ONNX Runtime, PyTorch and NumPy."""

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

import nybble
from graphs import assert_gives, fused_operators, integers, model_for, normal, session_for

f32, i64 = np.float32, np.int64
pytestmark = pytest.mark.filterwarnings("ignore::nybble.FallbackWarning")


def with_nan(x, *index):
    x[index] = np.nan
    return x


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"),
    [(3, 2, 1), (2, 3, 1), (5, 3, 1), (3, 1, 2), (4, 3, 2), (3, 4, 2), (3, 2, 4)],
)
def test_conv_transpose_keeps_a_nan_to_its_field(kernel, stride, dilation):
    x, w = with_nan(normal(2, 4, 5, 6), 0, 1, 2, 3), normal(4, 3, kernel, 3)
    window = f"strides=[{stride},2], dilations=[{dilation},1], pads=[1,0,0,1]"
    body = f"y = ConvTranspose<group=2, {window}>(x, w, b)"
    assert_gives("cpu", body, {"x": x}, w=w, b=normal(6))


def test_samples_outside_an_image_ignore_its_edge(backend):
    x = with_nan(normal(1, 1, 3, 3), 0, 0, 0, 0)
    grid = f32([[[[-3, -3], [0.4, 0.5], [-0.9, -0.9]]]])
    expected = functional.grid_sample(torch.tensor(x), torch.tensor(grid), align_corners=False)
    assert_gives(backend, "y = GridSample(x, grid)", {"x": x, "grid": grid}, [expected.numpy()])


def test_deformed_taps_outside_an_image_ignore_its_edge():
    feeds = {"x": with_nan(normal(1, 1, 2, 2), 0, 0, 0, 0), "moves": np.full((1, 2, 2, 2), -5, f32)}
    assert_gives(
        "cpu",
        "y = DeformConv(x, w, moves)",
        feeds,
        [np.zeros((1, 1, 2, 2), f32)],
        w=normal(1, 1, 1, 1),
    )


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_antialiasing_keeps_a_pixel_to_its_field(value):
    x = normal(1, 1, 2, 25)
    x[..., 10] = value
    body = 'y = Resize<mode="linear", antialias=1, exclude_outside=1, axes=[3]>(x, "", "", size)'
    expected = functional.interpolate(torch.tensor(x), (2, 11), mode="bilinear", antialias=True)
    assert_gives("cpu", body, {"x": x}, [expected.numpy()], size=[11])


@pytest.mark.parametrize(("mode", "name"), [("linear", "bilinear"), ("cubic", "bicubic")])
def test_shrinking_odd_sizes_with_aligned_corners(mode, name):
    x = normal(1, 2, 7, 9)
    expected = functional.interpolate(torch.tensor(x), None, 0.5, name, align_corners=True)
    body = f'y = Resize<mode="{mode}", coordinate_transformation_mode="align_corners">(x, "", s)'
    assert_gives("cpu", body, {"x": x}, [expected.numpy()], s=f32([1, 1, 0.5, 0.5]))


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_frame_is_sampled_before_it_is_converted(backend, mode, varying):
    body = f"""f = Cast<to=1>(x) t = Transpose<perm=[0,3,1,2]>(f) d = Sub(t, mean)
        r = Resize<mode="{mode}", axes=[2,3]>(d, "", "", size) y = Div(r, mean)"""
    feeds, mean = {"x": integers(np.uint8, 1, 54, 97, 3)}, f32([99, 120, 70]).reshape(3, 1, 1)
    session = assert_gives(backend, body, feeds, varying=varying, size=[11, 13], mean=mean)
    assert fused_operators(session)[:2] == ["Gather", "Gather"]


def test_unpooling_to_an_odd_size():
    x = normal(2, 3, 5, 7)
    window = "kernel_shape=[2,2], strides=[2,2]"
    body = f"p, i = MaxPool<{window}>(x) s = Shape(x) y = MaxUnpool<{window}>(p, i, s)"
    pooled = functional.max_pool2d(torch.tensor(x), 2, return_indices=True)
    assert_gives(
        "cpu", body, {"x": x}, [functional.max_unpool2d(*pooled, 2, output_size=(5, 7)).numpy()]
    )


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 41), "kernel_shape=[4], pads=[2,1], dilations=[3]"),
        ((2, 3, 9, 37), "kernel_shape=[5,5], pads=[2,2,2,2]"),
        ((2, 2, 8, 40), "kernel_shape=[3,3], strides=[2,2], ceil_mode=1, storage_order=1"),
        ((1, 2, 8, 8), 'kernel_shape=[3,3], strides=[2,2], ceil_mode=1, auto_pad="VALID"'),
        ((2, 2, 5, 6, 7), "kernel_shape=[3,2,2], strides=[1,2,3], pads=[1,0,1,1,1,0]"),
    ],
)
def test_indices_of_maxima_with_many_ties(backend, shape, attributes):
    assert_gives(
        backend, f"y, i = MaxPool<{attributes}>(x)", {"x": normal(*shape).round()}, outputs="y i"
    )


@pytest.mark.parametrize("ratio", [0, 3])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_of_boxes_of_every_size(any_backend, mode, ratio):
    boxes = f32(
        [
            [0, 0, 17, 13],
            [-40, -33, 61, 50],
            [3, 3, 3, 3],
            [9, 8, 4, 2],
            [16.5, 2, 19, 2.7],
            [30, 30, 40, 40],
        ]
    )
    feeds = {"x": normal(2, 19, 13, 17), "boxes": boxes, "images": i64([1, 0, 1, 1, 0, 0])}
    attributes = f'output_height=3, output_width=4, sampling_ratio={ratio}, mode="{mode}"'
    assert_gives(any_backend, f"y = RoiAlign<{attributes}>(x, boxes, images)", feeds)


def test_roi_align_of_wild_boxes(any_backend):
    boxes = f32([[-1e9, -1e9, 1e9, 1e9], [0, 0, np.inf, 4], [np.nan, 0, 4, 4]])
    feeds = {"x": normal(1, 2, 5, 5), "boxes": boxes, "images": i64([0, 0, 0])}
    session = assert_gives(
        any_backend, "y = RoiAlign(x, boxes, images)", feeds, [np.zeros((3, 2, 1, 1), f32)]
    )
    with pytest.raises(nybble.InvalidArgumentError, match="index is out of range"):
        session.run(None, feeds | {"images": i64([0, -1, 0])})


@pytest.mark.parametrize("inverse", [0, 1])
def test_fourier_transforms_of_any_length(backend, inverse):
    session = session_for(
        model_for(f"y = DFT<inverse={inverse}>(x)", {"x": normal(1, 1, 2)}), backend, strict=True
    )
    for batch, length in [(1, 1), (3, 2), (21, 11), (2, 420), (17, 1009), (1, 16000), (1, 16001)]:
        x = normal(batch, length, 2)
        expected = (np.fft.ifft if inverse else np.fft.fft)(x.astype(float).view(complex), axis=1)
        [y] = session.run(None, {"x": x})
        np.testing.assert_allclose(
            y.view(np.complex64), expected, atol=3e-6 * expected.std() + 1e-6
        )


@pytest.mark.parametrize("length", [5, 14, 22])
def test_real_transforms_there_and_back(any_backend, length):
    x = normal(2, 14, 1)
    spectrum = np.fft.rfft(x, length, 1)
    expected = [spectrum.astype(np.complex64).view(f32), f32(np.fft.irfft(spectrum, length, 1))]
    body = "s = DFT<onesided=1>(x, n) y = DFT<onesided=1, inverse=1>(s, n)"
    assert_gives(any_backend, body, {"x": x}, expected, outputs="s y", n=length)


@pytest.mark.parametrize(("length", "hop"), [(400, 160), (8192, 2048)])
def test_short_time_transforms(backend, length, hop):
    body = "w = HannWindow(length) y = STFT(x, hop, w, length)"
    x = normal(2, 12345, 1)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::hop]
    expected = np.fft.rfft(frames * np.hanning(length + 1)[:-1]).astype(np.complex64)
    assert_gives(
        backend, body, {"x": x}, [expected[..., None].view(f32)], 1e-4, length=length, hop=hop
    )


def test_col2im_of_three_axes():
    body = "y = Col2Im<strides=[2,1,1], pads=[1,0,1,0,1,1], dilations=[1,2,1]>(x, image, block)"
    feeds, sizes = {"x": normal(2, 3 * 12, 3 * 3 * 5)}, {"image": [5, 4, 5], "block": [2, 2, 3]}
    expected = ReferenceEvaluator(model_for(body, feeds, **sizes)).run(None, feeds)
    assert_gives("cpu", body, feeds, expected, **sizes)
