"""The forms in which transformers are published, made with ONNX Runtime's own tools."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

Conversion = Callable[[Path, Path], None]  # From one file to another, which may be the same.


def _float16(source: Path, path: Path) -> None:
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))


def _dynamic_uint8(source: Path, path: Path) -> None:
    import onnx
    from onnxruntime import quantization

    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    uint8 = quantization.QuantType.QUInt8
    quantization.quantize_dynamic(source, path, weight_type=uint8, extra_options=options)


def int4(source: Path, path: Path, accuracy_level: int = 0) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=accuracy_level or None
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def _normal_float4(source: Path, path: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def _fused(source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(path))


BY_NAME: dict[str, list[Conversion]] = {
    "fp16": [_float16],
    "uint8": [_dynamic_uint8],
    "q4": [int4],
    "q4f16": [int4, _float16],
    "bnb4": [_normal_float4],
    "fused": [_fused],
    "fused_uint8": [_fused, _dynamic_uint8],
}


def write(steps: list[Conversion], original: Callable[[], Path], path: Path) -> None:
    path.write_bytes(original().read_bytes())  # Some tools write beside their input.
    for step in steps:
        step(path, path)
