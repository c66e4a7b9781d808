"""Prints the arguments of compile_pipelines, a line each."""

import onnx

import model_zoo
import nybble
from model_zoo.cache import cached
from model_zoo.llama import LlamaConfig, llama_model, seeded_weights


def write_decoder(path):
    config = LlamaConfig(1, heads=8, key_heads=2, head_size=128, hidden=4096, vocabulary=8192)
    source = path.with_name("float.onnx")
    onnx.save(llama_model(config, seeded_weights()), source)
    nybble.quantize(source, path, "int4", group_size=32, quick=True)


for int8 in (False, True):
    print("session", model_zoo.vision_model("resnet50", int8, pretrained=False), sep="\n")
print("session", model_zoo.minilm(int4=True, pretrained=False), sep="\n")
print("decoder", cached("one-layer-llama-int4", write_decoder), sep="\n")
