"""Converts between stages and the JSON tree of a model file, whose arrays are stored beside it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import ModelFileError
from orderless.io.model_file.registry import STAGE_FORMATS, find_format_name, get_stage_class

type Node = bool | int | float | str | list[Node] | dict[str, Node] | None
type Arrays = dict[str, NDArray[Any]]


class MalformedTreeError(ModelFileError):
    """A tree that has a valid checksum, but does not follow the format."""

    def __str__(self) -> str:
        return f"the model file is malformed ({self.args[0]})"


def encode_value(value: object, arrays: Arrays) -> Node:
    """Return `value` as a tree, and add its numeric arrays to `arrays`."""
    match value:
        case np.generic():
            return encode_value(value.item(), arrays)
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode_value(item, arrays) for item in value]
        case tuple():
            return {"tuple": encode_value(list(value), arrays)}
        case dict() if all(isinstance(key, str) for key in value):
            return {"mapping": {key: encode_value(item, arrays) for key, item in value.items()}}
        case np.ndarray():
            return _encode_array(value, arrays)
    return _encode_stage(value, arrays)


def decode_node(node: Node, arrays: Arrays) -> object:
    """Return the value that `encode_value` turned into `node`."""
    match node:
        case list(items):
            return [decode_node(item, arrays) for item in items]
        case {"tuple": list(items)}:
            return tuple(decode_node(item, arrays) for item in items)
        case {"mapping": dict(nodes)}:
            return {key: decode_node(item, arrays) for key, item in nodes.items()}
        case {"array": str(name)} if name in arrays:
            return np.require(arrays[name], requirements=["ALIGNED", "WRITEABLE"])
        case {"text": list(items)}:
            return np.array(items, str)
        case {"objects": list(items)}:
            return np.array(items, object)
        case {"stage": str(format_name), "parameters": dict(parameters), "state": dict(state)}:
            return _decode_stage(format_name, parameters, state, arrays)
        case dict():
            raise MalformedTreeError(f"a node has the keys {list(node)}")
    return node


def _encode_array(array: NDArray[Any], arrays: Arrays) -> Node:
    if array.dtype.kind not in "biuf":
        key = "text" if array.dtype.kind == "U" else "objects"
        return {key: encode_value(array.tolist(), arrays)}
    # An array that two stages share is stored once.
    name = next((name for name, stored in arrays.items() if stored is array), str(len(arrays)))
    arrays[name] = np.asarray(array, order="C")  # safetensors would scramble any other order.
    return {"array": name}


def _encode_stage(stage: object, arrays: Arrays) -> Node:
    format_name = find_format_name(stage)
    if format_name is None:
        raise ModelFileError(
            f"a model file cannot hold a {type(stage).__name__}, only orderless's own stages"
        )
    stage_format = STAGE_FORMATS[format_name]
    attribute_names = stage_format.get_attribute_names()
    attributes = vars(stage)
    for name in attributes.keys() - attribute_names.values():
        if name.endswith("_") and not name.startswith("_"):
            raise ModelFileError(f"a model file has no field for {type(stage).__name__}.{name}")
    parameters = {
        field: encode_value(attributes[name], arrays)
        for field, name in stage_format.get_parameter_names().items()
    }
    state = {
        field: encode_value(attributes[name], arrays)
        for field, name in attribute_names.items()
        if name in attributes
    }
    return {"stage": format_name, "parameters": parameters, "state": state}


def _decode_stage(
    format_name: str, parameters: Mapping[str, Node], state: Mapping[str, Node], arrays: Arrays
) -> object:
    if format_name not in STAGE_FORMATS:
        raise ModelFileError(f"it holds a {format_name!r}, which this orderless does not know")
    parameter_names = STAGE_FORMATS[format_name].get_parameter_names()
    attribute_names = STAGE_FORMATS[format_name].get_attribute_names()
    unknown_fields = (parameters.keys() - parameter_names) | (state.keys() - attribute_names)
    if unknown_fields:
        raise MalformedTreeError(f"{format_name} has no field {min(unknown_fields)!r}")
    arguments = {
        parameter_names[field]: decode_node(node, arrays) for field, node in parameters.items()
    }
    stage = get_stage_class(format_name)(**arguments)
    for field, node in state.items():
        setattr(stage, attribute_names[field], decode_node(node, arrays))
    return stage
