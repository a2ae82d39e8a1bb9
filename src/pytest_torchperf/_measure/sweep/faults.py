"""What kind of error a size met, and in which module and line."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import traceback
from collections.abc import Iterable

import torch
from torch import nn

from ..._model.sweeps import Fault, FaultKind
from ..._probes import models
from ..._probes import torch_private as private
from ..._probes.operators.arguments import signature
from ..._probes.timing.stacks import TORCH, is_ours

_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|cannot allocate memory|bad_alloc"
    r"|_ALLOC_FAILED|storage size calculation overflowed|invalid buffer size",
    re.IGNORECASE,
)
_SHAPE = re.compile(
    r"\b(sizes?|shapes?|dims?|dimensions?|len|lengths?|height|width|channels?|divisible|multiple of"
    r"|broadcast\w*|too (long|short|small|large|big)"
    r"|out of range in self|k out of range|out of bounds|positions)\b",
    re.IGNORECASE,
)
_SHAPE_TYPES = (RuntimeError, ValueError, IndexError, AssertionError)
_LONGEST = 300


def classify(error: BaseException, source: str = "") -> FaultKind:
    """`source` is the line of a bare `assert`, which may be all that it has to say."""
    text = str(error)
    if isinstance(error, (MemoryError, torch.OutOfMemoryError)) or _NO_MEMORY.search(text):
        return "out of memory"
    about_shapes = _SHAPE.search(f"{text} {source}".replace("_", " "))
    return "shape error" if isinstance(error, _SHAPE_TYPES) and about_shapes else "error"


def explain(error: BaseException, known: Iterable[nn.Module], *, in_input: bool = False) -> Fault:
    frames = [
        pair for pair in traceback.walk_tb(error.__traceback__) if not is_ours(pair[0].f_code)
    ]
    called: list[nn.Module] = []
    given = module = line = place = source = ""
    deliberate = False
    for frame, number in frames:
        path, owner = frame.f_code.co_filename, frame.f_locals.get("self")
        if isinstance(owner, nn.Module) and models.is_built(owner):
            if not called or called[-1] is not owner:
                called, given = [*called, owner], ""
            if frame.f_code.co_name == private.module.now("call", None):
                with contextlib.suppress(private.MissingName):
                    given = signature(frame.f_locals.get("args"), frame.f_locals.get("kwargs"))
        deliberate = False
        if not path.startswith(TORCH):
            source = linecache.getline(path, number).strip()[:120]
            place = f"{os.path.basename(path)}:{number}"
            line = f"At {place}: {source}"
            deliberate = source.startswith(("raise ", "assert "))
    if called:
        name, kind_name = models.paths(called, known).get(id(called[-1])), models.label(called[-1])
        module = f"`{name or kind_name}`" + (f" ({kind_name})" if name != kind_name else "")
        module += f", which was given {given}" if given else ""
    kind = classify(error, source if isinstance(error, AssertionError) else "")
    message = " ".join(str(error).split("\nException raised from")[0].split())[:_LONGEST]
    text = type(error).__name__ + (f": {message}" if message else "")
    if in_input and kind == "shape error":
        kind = "error"
    return Fault(kind, text, module, line, place, deliberate=deliberate, in_input=in_input)
