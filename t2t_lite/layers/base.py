"""The base of our layers, and the stable names under which weights are stored."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from t2t_lite.utils.tf_import import keras


class BaseLayer(keras.layers.Layer):
    """A Keras layer that makes its weights at once and computes in the dtype of its input.

    Calls go straight to `call`: Keras' wrapper would copy the caches that we pass along, and
    its bookkeeping slows tracing down.
    """

    def __init__(self) -> None:
        super().__init__()
        self.built = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def new_weight(self, name: str, values: np.ndarray) -> keras.Variable:
        # Tracked when it is assigned to an attribute.
        return keras.Variable(values.astype(np.float32), name=name, autocast=False)


def named_weights(root: keras.layers.Layer) -> dict[str, keras.Variable]:
    """Each weight under its path of attributes, such as `encoder/blocks/0/ffn/expand/kernel`.

    Keras' own names count up with every layer made in the process, so they cannot be stored.
    Renaming an attribute of a built-in layer changes the run folder's format.
    """
    bookkeeping = set(vars(keras.layers.Layer()))
    weights = {id(weight) for weight in root.weights}
    named: dict[str, keras.Variable] = {}
    seen = set()

    def children(node: Any) -> Iterator[tuple[Any, Any]]:
        if isinstance(node, Mapping):
            yield from node.items()
        elif isinstance(node, list | tuple):
            yield from enumerate(node)
        elif isinstance(node, keras.layers.Layer):
            for name, value in vars(node).items():
                is_public = name not in bookkeeping and not name.startswith("_")
                if is_public or isinstance(value, keras.Variable):
                    yield name.lstrip("_"), value
            # What no public attribute holds, as in a keras.Sequential, goes by its order.
            yield from enumerate([*node._layers, *node.weights])

    def visit(node: Any, path: str) -> None:
        if isinstance(node, keras.Variable | keras.layers.Layer):
            if id(node) in seen:
                return
            seen.add(id(node))
        if id(node) in weights:
            named[path.lstrip("/")] = node
        for name, child in children(node):
            visit(child, f"{path}/{name}")

    visit(root, "")
    return named
