"""Compile kernels for sm_90, which needs no GPU. Their variants come as JSON on standard input."""

import importlib
import json
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

for module, name, types, num_warps in json.load(sys.stdin):
    function = getattr(importlib.import_module(module), name).function
    signature = dict(zip(function.arg_names, types, strict=True))
    constants = {name: value for name, value in signature.items() if name.isupper()}
    source = ASTSource(function, signature | dict.fromkeys(constants, "constexpr"), constants)
    target, options = GPUTarget("cuda", 90, 32), {"num_warps": num_warps}
    compiled = triton.compile(source, target=target, options=options)
    print(f"{module}.{name}", len(compiled.asm["cubin"]), "atom." in compiled.asm["ptx"])
