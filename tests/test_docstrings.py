"""Every public class, function and method documents its parameters and its return value."""

import dataclasses
import inspect
from annotationlib import Format

import griffe
import pytest

import orderless


def list_public_callables():
    """Return the public classes and functions, and the methods that orderless defines on them."""
    callables = {}
    for name in orderless.__all__:
        item = callables[name] = getattr(orderless, name)
        for method_name in dir(item) if inspect.isclass(item) else ():
            method = getattr(item, method_name, None)
            is_method = inspect.isfunction(method) or inspect.ismethod(method)
            is_ours = is_method and "orderless" in str(inspect.getmodule(method))
            if is_ours and not method_name.startswith("_"):
                callables[method.__qualname__] = method
    return callables


PUBLIC_CALLABLES = list_public_callables()


def get_signature(item):
    if not inspect.isclass(item):
        return inspect.signature(item, annotation_format=Format.STRING)
    if not inspect.isfunction(item.__init__):
        return inspect.Signature()
    return get_signature(item.__init__).replace(return_annotation="None")


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_is_complete(name):
    item = PUBLIC_CALLABLES[name]
    docstring = inspect.getdoc(item)
    assert docstring
    sections = griffe.parse_numpy(griffe.Docstring(docstring), warnings=False)
    entries = {section.kind.value: section.value for section in sections}
    documented = entries.get("parameters", [])
    if dataclasses.is_dataclass(item):
        documented = documented + entries.get("attributes", [])
    signature = get_signature(item)
    expected_names = {name for name in signature.parameters if not name.startswith("_")} - {"self"}
    assert expected_names <= {entry.name.lstrip("*") for entry in documented}
    if signature.return_annotation not in ("None", inspect.Signature.empty):
        assert entries.keys() & {"returns", "yields"}
