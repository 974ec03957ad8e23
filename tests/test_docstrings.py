"""Every export is documented, and the examples in its docstrings run."""

import dataclasses
import doctest
import inspect
import re

import numpy as np
import pytest
import torch

import slicewise as sw
from slicewise import estimators

EXPORTS = {name: getattr(module, name) for module in (sw, estimators) for name in module.__all__}
FUNCTIONS = [name for name, value in EXPORTS.items() if inspect.isfunction(value)]
DATACLASSES = [name for name, value in EXPORTS.items() if dataclasses.is_dataclass(value)]


def find_undocumented_names(names, docstring):
    return [name for name in names if not re.search(rf"^ +\**{name}\b.*:", docstring, re.MULTILINE)]


@pytest.mark.parametrize("name", EXPORTS)
def test_docstring_examples_pass(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    namespace = vars(inspect.getmodule(EXPORTS[name])) | {"sw": sw, "np": np, "torch": torch}
    for example in doctest.DocTestFinder().find(EXPORTS[name], globs=namespace):
        runner.run(example)
    assert runner.failures == 0
    assert runner.tries > 0


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_documents_parameters_and_result(name):
    signature, docstring = inspect.signature(EXPORTS[name]), inspect.getdoc(EXPORTS[name])
    assert find_undocumented_names(signature.parameters, docstring) == []
    assert signature.return_annotation is None or "Returns:" in docstring


@pytest.mark.parametrize("name", DATACLASSES)
def test_dataclass_documents_public_fields(name):
    docstring = "\n".join(inspect.getdoc(base) or "" for base in EXPORTS[name].__mro__)
    names = [field.name for field in dataclasses.fields(EXPORTS[name]) if field.name[0] != "_"]
    assert find_undocumented_names(names, docstring) == []
