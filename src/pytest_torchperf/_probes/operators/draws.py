"""Notices the random numbers that Python code draws, since they may steer the work."""

from __future__ import annotations

import ctypes
import functools
import random
import zlib
from _random import Random
from typing import Any

import numpy

_TWISTER = ctypes.c_uint32 * 625
_HEADER = object.__basicsize__
Generators = tuple[object, object]


@functools.lru_cache(maxsize=1)
def _words(own: random.Random, twister: Any) -> tuple[Any, Any]:
    """Views of both generators' memory. Asking for their state makes an object of each word."""
    size = Random.__basicsize__ - _HEADER if issubclass(type(own), Random) else 0
    is_usual = type(twister) is numpy.random.MT19937
    of_numpy = _TWISTER.from_address(twister.ctypes.state_address) if is_usual else b""
    return (ctypes.c_char * size).from_address(id(own) + _HEADER), of_numpy


@functools.lru_cache(maxsize=1)
def _states(own: random.Random, of_numpy: bytes, *_: object) -> Generators:
    """The further arguments serve only as the cache's key."""
    words = memoryview(of_numpy).cast("I")  # the position comes last
    return own.getstate(), (numpy.uint32(words[0]), words[-1]) if words else None


def python_generators() -> Generators:
    """A value that changes whenever `random` or numpy's global generator is drawn from."""
    # Their own objects, since a test may mock the modules' functions.
    own = random._inst
    of_python, of_numpy = _words(own, numpy.random.mtrand._rand._bit_generator)
    return _states(own, bytes(of_numpy), bytes(of_python), vars(own).get("gauss_next"))


def fingerprint(before: Generators, after: Generators) -> str:
    """Of the numbers that were drawn in between; empty if there were none."""
    drawn = [then for then, now in zip(before, after, strict=True) if then != now]
    return f"{zlib.crc32(repr(drawn).encode()):08x}" if drawn else ""
