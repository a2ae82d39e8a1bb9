"""Counts one thread's calls in a tree of who called whom, which has a largest size."""

from __future__ import annotations

import collections
import contextlib
import gc
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol

from ..._model.calls import Absence
from ..first_use import filling_lines
from . import hooks
from .clocked import clocked_lines
from .origins import Role, is_plugins, origin

#: Past this, a function's calls are booked to its caller.
MOST_BRANCHES = 20_000
#: Room that the hook needs on the stack.
_SPARE_FRAMES = 150
#: Before Python 3.11 this is the short name.
_NAME = "co_qualname" if sys.version_info >= (3, 11) else "co_name"
#: A callee's `id`, or 0 for a C function; with the calling instruction, where lines matter.
_Key = int | tuple[int, int]


class Site(NamedTuple):
    """Where calls are booked."""

    #: The user's innermost function, with its file and line, and what that line called.
    path: str = ""
    function: str = ""
    line: int = 0
    called: str = ""
    #: The installed packages on the way from there, and the function that they led to.
    packages: frozenset[str] = frozenset()
    inner: str = ""


class Busy(Protocol):
    #: Above zero while the plugin's own code runs.
    busy: int


@dataclass(eq=False, slots=True)
class _Node:
    """A function, as called by way of one chain of others."""

    role: Role
    site: Site = Site()  # noqa: RUF009
    #: Its place among the counts. The first holds what is left out.
    index: int = 0
    #: Held, so that no other code gets its `id`.
    code: CodeType | None = None
    clocked: tuple[range, ...] = ()
    callees: dict[_Key, _Node] = field(default_factory=dict)
    #: Its calls are told apart by their lines.
    by_line: bool = False
    #: Nothing under it counts.
    closed: bool = False


class Tree:
    """Who has called whom. It has no counts, so that one test can go on with another's."""

    def __init__(self) -> None:
        #: By whether what fills a cache is left out.
        self.roots, self.branches = {False: _Node("relay"), True: _Node("relay")}, 0
        self.sites: list[Site | None] = [None]
        #: A function of the user's is booked alike whoever calls it, so it has one node.
        self.functions: dict[tuple[int, bool], _Node] = {}


@dataclass(eq=False)
class Count:
    """One stretch of counting. Several can be open at once."""

    before: dict[int, int]
    #: What fills a cache is left out, as test order decides whether a one-off does that.
    skips_caches: bool
    absence: Absence | None = None


def _name(code: CodeType) -> str:
    return str(getattr(code, _NAME)).rpartition("<locals>.")[2]


class CallCounter:
    def __init__(
        self,
        plugin: Busy,
        hide: hooks.Hide = lambda f: f,
        asked: frozenset[str] = frozenset(),
        tree: Tree | None = None,
        now: Callable[[], float] = float,
    ) -> None:
        """`asked` names the functions that the plugin's relays call for their own ends."""
        self._asked, self.open = asked, list[Count]()
        self._tree, self._nothing = tree or Tree(), _Node("left out", closed=True)
        self._sites, self._skips_caches = self._tree.sites, False
        self._most_branches = self._tree.branches + MOST_BRANCHES
        #: Spent on new branches, which may take parsing. Only the first test to need them pays.
        self.branching_s, self._now = 0.0, now
        self._counts = collections.defaultdict[int, int](int)
        #: The node of each running frame, by the frame's `id`.
        self._running: dict[int, _Node] = {}
        self._thread, self._collecting = get_ident(), False
        self._hook = hooks.Hook(self._listener(plugin), hide)
        hide(CallCounter._before_collection)
        hide(CallCounter._after_collection)

    @property
    def calls(self) -> int:
        """All that the hook has heard of, which is what costs time."""
        return sum(self._counts.values())

    def _listener(self, plugin: Busy) -> hooks.Listener:
        running, counts, nothing = self._running, self._counts, self._nothing
        deepest = sys.getrecursionlimit() - _SPARE_FRAMES

        def listener(frame: Any, event: str, callee: Any) -> None:
            if event == "c_return":
                return
            if event == "return":
                running.pop(id(frame), None)
            elif not self.open:  # the test's profiler has put back what it found
                self._hook.off()
            elif plugin.busy or self._collecting:
                return
            elif event == "call":
                caller = running.get(id(back := frame.f_back)) or self._adopt(back)
                node = nothing
                if not caller.closed:
                    key = (id(frame.f_code), back.f_lasti) if caller.by_line else id(frame.f_code)
                    node = caller.callees.get(key) or self._branch(caller, key, back, frame.f_code)
                counts[node.index] += 1
                running[id(frame)] = node
                if len(running) > deepest:
                    self._give_up("recursion")
            elif event == "c_call":
                node = running.get(id(frame)) or self._adopt(frame)
                if node.by_line:
                    key = 0, frame.f_lasti
                    node = node.callees.get(key) or self._branch(node, key, frame, callee.__name__)
                counts[0 if node.closed else node.index] += 1

        return listener

    def _adopt(self, frame: FrameType | None) -> _Node:
        """The node of a frame that began unheard. The step runs in it, so nothing closes it."""
        unheard, root = [], self._tree.roots[self._skips_caches]
        while frame is not None and origin(frame.f_code)[0] != "left out":
            if id(frame) in self._running:
                node = self._running[id(frame)]
                break
            unheard.append(frame)
            frame = frame.f_back
        else:
            node = root if unheard or frame is None else self._nothing
        for each in reversed(unheard):
            code, back = each.f_code, each.f_back
            key = id(code), -1 - (back.f_lasti if back else 0)
            if not node.closed and not is_plugins(code):
                node = node.callees.get(key) or self._branch(node, key, back, code, each.f_lineno)
            elif not node.closed:
                node = self._keep(node, key, _Node("relay", node.site, code=code))
            self._running[id(each)] = node
        return node

    def _keep(self, caller: _Node, key: _Key, node: _Node) -> _Node:
        if self._tree.branches < self._most_branches:
            self._tree.branches += key not in caller.callees
            return caller.callees.setdefault(key, node)
        return node

    def _branch(self, *args: Any) -> _Node:
        started = self._now()
        try:
            return self._new_branch(*args)
        finally:
            self.branching_s += self._now() - started

    def _new_branch(
        self,
        caller: _Node,
        key: _Key,
        frame: Any,
        callee: CodeType | str,
        adopted_at: int = 0,
    ) -> _Node:
        """A new node for a call from `frame`. Only one that is `adopted_at` a line has begun."""
        code = callee if isinstance(callee, CodeType) else None
        role, package = origin(code) if code else ("library", "")
        name, site = _name(code) if code else str(callee), caller.site
        if role == "compiler" and not adopted_at:
            self._give_up("compiled")
            return self._nothing
        line = (frame.f_lineno or 0) if caller.by_line and frame else 0
        if not adopted_at and (
            role == "left out"
            or any(line in lines for lines in caller.clocked)
            or (caller.role == "relay" and code and self._is_plugins_own(code))
        ):
            return self._keep(caller, key, _Node("left out", code=code, closed=True))
        if (
            code
            and is_plugins(code)
            and caller.code
            and caller.code.co_filename == contextlib.__file__
        ):
            self._sites[caller.index] = None  # it only ends a `with` block of the plugin's
        spans: tuple[range, ...] = ()
        if code and role in ("user", "library"):
            spans = clocked_lines(code) + (filling_lines(code) if self._skips_caches else ())
        spans_now = tuple(each for each in spans if adopted_at not in each)
        shared = role == "user" and name[0] != "<" and spans_now == spans
        if shared and (known := self._tree.functions.get((id(code), self._skips_caches))):
            return self._keep(caller, key, known)
        if caller.role == "user":
            site = site._replace(
                line=line, called="" if name[0] == "<" or role == "relay" else name
            )
        if role == "user" and code:
            # A comprehension or a lambda is known by the function that it stands in.
            inside = name.startswith("<") and site.path == code.co_filename
            site = Site(code.co_filename, site.function if inside else name, code.co_firstlineno)
        elif code and role != "relay":
            packages = site.packages | {package} if package else site.packages
            inner = site.inner if name.startswith("<") else name
            site = Site(*site[:3], site.called or name, packages, inner)
        node = _Node(role, site, code=code, closed=role == "waits" and not adopted_at)
        node.clocked, node.by_line = spans_now, role == "user" or bool(spans_now)
        if role != "relay" and self._tree.branches < self._most_branches:
            node.index = len(self._sites)
            self._sites.append(site)
            if shared:
                self._tree.functions[id(code), self._skips_caches] = node
        elif role != "relay":
            node.index = caller.index or len(self._sites) - 1
        return self._keep(caller, key, node)

    def _is_plugins_own(self, code: CodeType) -> bool:
        """Its named tuples, and its questions to torch."""
        path = code.co_filename
        return code.co_name in self._asked or (
            path == collections.__file__ or (path, code.co_name) == ("<string>", "<lambda>")
        )

    def _before_collection(self, phase: str, _: object) -> None:
        """When finalizers and the collector's other callbacks run, and whose, is chance."""
        self._collecting |= phase == "start" and get_ident() == self._thread

    def _after_collection(self, phase: str, _: object) -> None:
        self._collecting &= phase == "start"

    def _give_up(self, absence: Absence) -> None:
        for count in self.open:
            count.absence = count.absence or absence
        self._hook.off()

    def pause(self) -> None:
        """Until `resume`. The caller will return unheard."""
        if self._hook.pause():
            self._running.pop(id(sys._getframe(1)), None)

    def resume(self) -> None:
        self._hook.resume()

    def _follow(self, count: Count) -> None:
        """The innermost count decides which side of the tree is walked."""
        if count.skips_caches != self._skips_caches:
            self._skips_caches = count.skips_caches
            self._running.clear()

    def start(self, *, skips_caches: bool = False) -> Count:
        count = Count(dict(self._counts), skips_caches)
        self._follow(count)
        if self.open:
            count.absence = self.open[-1].absence
            self.open.append(count)
            return count
        self.open.append(count)
        gc.callbacks[:] = [self._before_collection, *gc.callbacks, self._after_collection]
        self._adopt(sys._getframe())
        if hooks.profiler_runs() or not self._hook.on():
            count.absence = "profiler"
        return count

    def stop(self, count: Count) -> dict[Site, int]:
        """The calls since `start`. They mean nothing if the count has an `absence`."""
        if count not in self.open:
            return {}
        if hooks.profiler_runs():
            self._give_up("profiler")
        if len(self.open) == 1:
            if not self._hook.off():
                self._give_up("profiler")
            self._running.clear()
            self._collecting = False
            ours = (self._before_collection, self._after_collection)
            gc.callbacks[:] = [each for each in gc.callbacks if each not in ours]
        self.open.remove(count)
        calls: dict[Site, int] = {}
        for index, now in self._counts.items():
            if (more := now - count.before.get(index, 0)) and (site := self._sites[index]):
                calls[site] = calls.get(site, 0) + more
        if self.open:
            self._follow(self.open[-1])
        else:
            self._counts.clear()
        return calls

    def close(self) -> None:
        for count in self.open[::-1]:
            self.stop(count)
