"""Hears of every call in one thread, by the means that this version of Python has."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import BuiltinFunctionType, FrameType, MethodDescriptorType
from typing import Any

#: Takes the events of `sys.setprofile`.
Listener = Callable[[FrameType, str, Any], None]
#: Keeps a function, and all that it calls, out of torch.compile.
Hide = Callable[[Any], Any]

#: The tool ids of `sys.monitoring` that are not meant for debuggers, coverage, profilers or JITs.
_SPARE_TOOLS = (4, 3)
_PROFILER_TOOL = 2
_C_FUNCTIONS = (BuiltinFunctionType, MethodDescriptorType)
_monitoring: Any = getattr(sys, "monitoring", None)

_set_profile: Callable[[Any], object] = sys.setprofile
if sys.version_info < (3, 11):
    # There `sys.setprofile` copies a frame's locals at each event, which keeps deleted ones alive
    # and undoes changes to `locals()`. The C function behind it does not.
    import ctypes

    _OBJECT, _ADDRESS, _INT = ctypes.py_object, ctypes.c_void_p, ctypes.c_int
    _Relay = ctypes.PYFUNCTYPE(_INT, _OBJECT, _OBJECT, _INT, _ADDRESS)
    _install = ctypes.PYFUNCTYPE(None, _Relay, _OBJECT)(("PyEval_SetProfile", ctypes.pythonapi))
    _raise_in = ctypes.PYFUNCTYPE(_INT, ctypes.c_ulong, _OBJECT)(
        ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
    )

    def _relay(listener: Listener, frame: FrameType, event: int, address: int) -> int:
        try:  # Signals wait for this first statement, so what they raise is caught.
            if event == 4:
                listener(frame, "c_call", _OBJECT.from_buffer(_ADDRESS(address)).value)
            elif event in (0, 3):
                listener(frame, "return" if event else "call", None)
            return 0
        except BaseException as error:  # ctypes would swallow it
            sys.setprofile(None)
            return _raise_in(get_ident(), type(error)) and 0

    _RELAY = _Relay(_relay)

    def _set_profile(listener: Listener) -> None:
        _install(_RELAY, listener)


def profiler_runs() -> bool:
    """Whether a profiler follows this thread. Counting would displace it, or bend its times."""
    holder = sys.getprofile()
    if holder is not None and not hasattr(holder, "counts_calls"):
        return True
    return bool(_monitoring and _monitoring.get_tool(_PROFILER_TOOL))


class _Profiling:
    def __init__(self, listener: Listener, hide: Hide) -> None:
        self._listener = hide(listener)
        #: The thread in which it is paused.
        self._paused: int | None = None
        vars(listener)["counts_calls"] = True
        if sys.version_info < (3, 11):
            hide(_relay)

    def on(self) -> bool:
        _set_profile(self._listener)
        return True

    def off(self) -> bool:
        """Whether it was still on. A profiler that has taken its place stays."""
        held, self._paused = self.pause() or self._paused is not None, None
        return held

    def pause(self) -> bool:
        """Whether that has taken it off."""
        if held := sys.getprofile() is self._listener:
            sys.setprofile(None)
            self._paused = get_ident()
        return held

    def resume(self) -> None:
        if self._paused == get_ident():
            self._paused = None
            if sys.getprofile() is None:
                _set_profile(self._listener)


class _Monitoring:
    def __init__(self, listener: Listener, hide: Hide) -> None:
        thread, frame, events = get_ident(), sys._getframe, _monitoring.events

        def entered(*_: object) -> None:
            if get_ident() == thread:
                listener(frame(1), "call", None)

        def left(*_: object) -> None:
            if get_ident() == thread:
                listener(frame(1), "return", None)

        def calling(_: object, __: int, callee: object, ___: object) -> None:
            if issubclass(type(callee), _C_FUNCTIONS) and get_ident() == thread:
                listener(frame(1), "c_call", callee)

        self._callbacks = {
            **dict.fromkeys((events.PY_START, events.PY_RESUME, events.PY_THROW), hide(entered)),
            **dict.fromkeys((events.PY_RETURN, events.PY_YIELD, events.PY_UNWIND), hide(left)),
            events.CALL: hide(calling),
        }
        self._tool: int | None = None

    def on(self) -> bool:
        self._tool = next((n for n in _SPARE_TOOLS if not _monitoring.get_tool(n)), None)
        if self._tool is None:
            return False
        _monitoring.use_tool_id(self._tool, "torchperf")
        for event, callback in self._callbacks.items():
            _monitoring.register_callback(self._tool, event, callback)
        _monitoring.set_events(self._tool, sum(self._callbacks))
        return True

    def off(self) -> bool:
        tool, self._tool = self._tool, None
        if tool is None:
            return False
        _monitoring.set_events(tool, 0)
        for event in self._callbacks:
            _monitoring.register_callback(tool, event, None)
        _monitoring.free_tool_id(tool)
        return True

    def pause(self) -> bool:
        """It stays on: each change of events has all code instrumented anew."""
        return False

    def resume(self) -> None:
        pass


Hook = _Monitoring if _monitoring else _Profiling
