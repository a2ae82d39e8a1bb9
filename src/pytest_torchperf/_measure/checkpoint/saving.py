"""Weighs the checkpoints that a test saves."""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from ..._checks.references.checkpoint_parts import parts_of
from ..._model.observation import NOTHING, Evidence
from ..._probes import dynamo
from ..._probes.instruments import Instruments
from ..._probes.patching import RAISED, Patch
from .loading import size_of, weigh

_DEEPEST, _LONGEST_RECORD = 5, 16
#: A safetensors file begins with the length of its header, in this many bytes.
_LENGTH_BYTES = 8
_open = io.open  # a test may mock the builtin


def _is_series(items: Sequence[object]) -> bool:
    """As losses, token ids or words are. Looking at each would take longer than the save."""
    return len(items) > _LONGEST_RECORD and isinstance(items[0], (int, float, str, bytes))


def _tensors(content: object, path: tuple[object, ...] = ()) -> dict[str, Tensor]:
    named: Any = ()
    if isinstance(content, Tensor):
        return {".".join(map(str, path)): content}
    if isinstance(content, nn.Module):  # `state_dict` would run the user's hooks
        named = itertools.chain(content.named_parameters(), content.named_buffers())
    elif isinstance(content, dict):
        named = content.items()
    elif isinstance(content, (list, tuple)) and not _is_series(content):
        named = enumerate(content)
    if len(path) >= _DEEPEST:
        return {}
    return {name: t for key, each in named for name, t in _tensors(each, (*path, key)).items()}


def _is_checkpoint(content: object) -> bool:
    """Anything else that torch.save writes is data."""
    parts = content[:_LONGEST_RECORD] if isinstance(content, (list, tuple)) else [content]
    return any(isinstance(each, (nn.Module, Mapping)) for each in parts)


def _position(target: object) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return target.tell() if isinstance(target, io.IOBase) else None
    return None


def _in_safetensors(stream: io.BufferedIOBase) -> dict[str, int]:
    header = json.loads(stream.read(int.from_bytes(stream.read(_LENGTH_BYTES), "little")))
    spans = {name: each["data_offsets"] for name, each in header.items() if name != "__metadata__"}
    return {name: end - start for name, (start, end) in spans.items()}


@dataclass
class _Save:
    """One that is under way. safetensors is given no tensors, only where their bytes lie."""

    names: frozenset[str]
    target: Any
    tensors: dict[str, Tensor] | None = None
    start: int | None = None

    def weighed(self, result: object) -> Evidence:
        is_path = isinstance(self.target, (str, os.PathLike))
        if self.tensors is not None:
            found, end = weigh(self.tensors, [self.target] * is_path), _position(self.target)
            if self.start is not None and end is not None and end > self.start:
                return replace(found, metrics={"checkpoint_size": end - self.start})
            return found
        in_memory = isinstance(result, (bytes, bytearray))
        with io.BytesIO(result) if in_memory else _open(self.target, "rb") as stream:  # type: ignore[arg-type]
            parts = parts_of(_in_safetensors(stream).items())
        size = len(result) if in_memory else size_of([self.target])  # type: ignore[arg-type]
        return Evidence({"checkpoint_size": size}, checkpoint=parts)


def _by_torch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Save | None:
    given = dict(zip(("obj", "f"), args, strict=False)) | kwargs
    if not _is_checkpoint(content := given.get("obj")):
        return None
    tensors, target = _tensors(content), given.get("f")
    return _Save(frozenset(tensors), target, tensors, _position(target))


def _by_safetensors(args: tuple[Any, ...], _: object) -> _Save:
    return _Save(frozenset(args[0]), args[1] if len(args) > 1 else None)


class Saves:
    """Saves of the same names are versions of one checkpoint, of which the largest stands.

    Those of other names are its parts, as shards and an optimizer's state are, and add up.
    """

    def __init__(self, tools: Instruments) -> None:
        self._tools = tools
        self._weighed: dict[frozenset[str], Evidence] = {}
        self._busy = False

    def install(
        self,
        taps: contextlib.ExitStack,
        begin: Callable[[bool], bool] = lambda _: True,
        end: Callable[[], object] = lambda: None,
    ) -> None:
        """`begin` is told whether the names are new, and says whether the save is wanted."""
        tools = self._tools

        def tap(patch: Patch, describe: Callable[..., _Save | None]) -> None:
            def before(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Save | None:
                save = describe(args, kwargs)
                if save and save.names and not self._busy and not dynamo.is_tracing():
                    self._busy = begin(save.names not in self._weighed)
                    return save if self._busy else None
                return None

            def after(save: _Save, result: object) -> None:
                self._busy = False
                end()
                self._weigh(save, result)

            taps.enter_context(tools.listening.tap(patch, before, after))

        tap(Patch.SAVE, _by_torch)
        waiting = [Patch.SAVE_FILE, Patch.SAVE_BYTES]

        def tap_safetensors() -> None:
            # Whether it is loaded by now, or only by this test, depends on the other tests.
            if waiting and hasattr(sys.modules.get("safetensors.torch"), "save_file"):
                for patch in waiting:
                    tap(patch, _by_safetensors)
                waiting.clear()

        def on_import() -> None:
            tools.listening.tell("watching saves", tap_safetensors)

        tap_safetensors()
        tools.thread.after_import.append(on_import)
        taps.callback(tools.thread.after_import.remove, on_import)

    def _weigh(self, save: _Save, result: object) -> None:
        if result is not RAISED:
            with contextlib.suppress(OSError):  # it can be written, but not read
                versions = self._weighed.get(save.names, NOTHING), save.weighed(result)
                self._weighed[save.names] = max(versions, key=_size)

    def evidence(self) -> Evidence:
        """Empty if nothing was saved."""
        if not (files := [each for each in self._weighed.values() if _size(each)]):
            return NOTHING
        parts = sum((Counter(each.checkpoint) for each in files), Counter[str]())
        return Evidence(
            {"checkpoint_size": sum(map(_size, files))},
            checkpoint=parts_of(parts.items()),
            unused_bytes=sum(max(0, each.unused_bytes) for each in files),
            views=tuple(sorted((view for each in files for view in each.views), reverse=True)),
        )


def _size(weighed: Evidence) -> float:
    return weighed.metrics.get("checkpoint_size", 0)
