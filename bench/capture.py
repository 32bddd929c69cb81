"""Saves the inputs of a real model's activations, for `selfgate bench --input`.

    python bench/capture.py openai-community/gpt2 gpt2.npy
    python bench/capture.py yolox_nano.onnx yolox.npy

A language model reads the Python manual's text. An ONNX model, whose SiLUs are spelled with
Sigmoid, sees Matplotlib's sample photograph with pixels from 0 to 255. To stay in cache, an equal
share is kept from the middle of each layer's input.
"""

import sys
from pydoc_data.topics import topics

import numpy as np
from selfgate.npy import Array

KEPT = 2**20


def language_model_inputs(name: str) -> list[Array]:
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(name)
    seen: list[Array] = []
    for path, module in model.named_modules():
        if path.endswith((".act", ".act_fn")):
            module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numpy()))
    tokenize = AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        model(**tokenize(topics["execmodel"], return_tensors="pt", truncation=True, max_length=256))
    return seen


def image_model_inputs(path: str) -> list[Array]:
    import onnx
    import onnxruntime
    from matplotlib.cbook import get_sample_data
    from PIL import Image

    model = onnx.load(path)
    names = [node.input[0] for node in model.graph.node if node.op_type == "Sigmoid"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (source,) = session.get_inputs()
    photo = Image.open(str(get_sample_data("grace_hopper.jpg", False))).resize(source.shape[:1:-1])
    pixels = np.asarray(photo, np.float32).transpose(2, 0, 1)[None]
    return list(session.run(names, {source.name: pixels}))


if __name__ == "__main__":
    source, target = sys.argv[1:]
    layers = (image_model_inputs if source.endswith(".onnx") else language_model_inputs)(source)
    share = KEPT // len(layers)
    np.save(target, np.concatenate([x.ravel()[x.size // 2 :][:share] for x in layers]))
