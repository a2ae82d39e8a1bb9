"""Notices the random numbers that Python code draws, since they may steer the work."""

from __future__ import annotations

import ctypes
import random
import zlib

import numpy

_TWISTER = ctypes.c_uint32 * 625
Generators = tuple[object, object]


def python_generators() -> Generators:
    """A value that changes whenever `random` or numpy's global generator is drawn from."""
    # Their own objects, since a test may mock the modules' functions.
    own, twister = random._inst.getstate(), numpy.random.mtrand._rand._bit_generator
    if type(twister) is not numpy.random.MT19937:
        return own, None
    # `get_state` copies these words one by one, in Python. The position comes last.
    words = _TWISTER.from_address(twister.ctypes.state_address)
    return own, (numpy.uint32(words[0]), words[-1])


def fingerprint(before: Generators, after: Generators) -> str:
    """Of the numbers that were drawn in between; empty if there were none."""
    drawn = [then for then, now in zip(before, after, strict=True) if then != now]
    return f"{zlib.crc32(repr(drawn).encode()):08x}" if drawn else ""
