"""Small ONNX models, made on the spot."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH = 256


def _model(nodes, inputs, output, weights):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(*each) for each in inputs],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, output)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model.SerializeToString()


def _attention_layer():
    """From x to y. The scores take batch * tokens**2 * 4 bytes."""
    return [
        helper.make_node("MatMul", ["x", "w"], ["keys"]),
        helper.make_node("Transpose", ["keys"], ["columns"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["x", "columns"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("MatMul", ["shares", "x"], ["y"]),
    ]


def attention():
    shape = ["batch", "tokens", WIDTH]
    return _model(
        _attention_layer(), [("x", TensorProto.FLOAT, shape)], shape, {"w": np.eye(WIDTH, dtype="f")}
    )


def scratch():
    """Einsum takes its temporary tensors without naming a stream, and multiplies matrices in them."""
    nodes = [
        helper.make_node("Relu", ["x"], ["keys"]),
        helper.make_node("Einsum", ["x", "keys"], ["scores"], equation="btw,bsw->stb"),
        helper.make_node("Einsum", ["scores", "x"], ["y"], equation="stb,bsw->btw"),
    ]
    shape = ["batch", "tokens", WIDTH]
    return _model(nodes, [("x", TensorProto.FLOAT, shape)], shape, {})


def encoder(vocabulary):
    """Takes tokens as BERT does. Its weights are about `vocabulary` KiB."""
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["x"]), *_attention_layer()]
    inputs = [(name, TensorProto.INT64, ["batch", "tokens"]) for name in ("input_ids", "attention_mask")]
    weights = {"table": np.zeros((vocabulary, WIDTH), "f"), "w": np.eye(WIDTH, dtype="f")}
    return _model(nodes, inputs, ["batch", "tokens", WIDTH], weights)


def constant(answer):
    """Always gives `answer`. That needs no kernel, and so is right even on the simulated device."""
    inputs = [("input_ids", TensorProto.INT64, ["batch", "tokens"])]
    nodes = [helper.make_node("Identity", ["answer"], ["y"])]
    return _model(nodes, inputs, answer.shape, {"answer": answer})
