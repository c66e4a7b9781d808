"""Writes what the tests under Wine need into a folder."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx.parser

import model_zoo

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
shutil.copy(model_zoo.vision_model("resnet18"), folder / "resnet18.onnx")
np.save(folder / "cat.npy", model_zoo.photographs("chelsea"))
graph = 'g (float[1,3,H,W] x) => (float "y:0", float "Y:0") { "y:0" = Neg(x) "Y:0" = Abs(x) }'
model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
onnx.save(model, folder / "names.onnx")
