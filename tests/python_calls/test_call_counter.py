"""The counter alone. It needs no torch, so it can be tried on any Python."""

import cProfile
import gc
import logging
import sys
import textwrap
import threading
import time
import weakref
from types import SimpleNamespace

import pytest

from pytest_torchperf._probes.python_calls import counter as module
from pytest_torchperf._probes.python_calls.clocked import clocked_lines
from pytest_torchperf._probes.python_calls.counter import CallCounter


def counted(work, counter=None):
    counter = counter or CallCounter(SimpleNamespace(busy=0))
    count = counter.start()
    try:
        work()
    finally:
        calls = counter.stop(count)
    return count.absence or calls


def total(work):
    return sum(counted(work).values())


def leaf():
    return len("abc".upper())


def test_python_and_c_calls_are_counted_at_the_users_line():
    def work():
        for _ in range(10):
            leaf()
        textwrap.dedent(" a")

    calls = counted(work)
    assert sum(n for site, n in calls.items() if site.function == "leaf") == 30
    [site] = {site[:4] for site in calls if site.called == "dedent"}
    assert (site[0], site[2]) == (__file__, work.__code__.co_firstlineno + 3)
    assert sys.getprofile() is None


def test_what_is_left_out(request):
    gc.callbacks.append(another := lambda *_: leaf())
    request.addfinalizer(lambda: gc.callbacks.remove(another))

    class Cycle:
        def __del__(self):
            leaf()

    def collects():
        gc.collect(0)

    def imports():
        import colorsys  # noqa: F401

    def logs():
        logging.getLogger("user").warning("%s", 1)

    def threads():
        other.start()
        other.join()

    other = threading.Thread(target=lambda: [leaf() for _ in range(500)])
    sys.modules.pop("colorsys", None)
    gc.collect(0)
    garbage = Cycle()
    garbage.me = garbage
    del garbage
    assert [total(work) for work in (collects, imports, logs, threads)] == [2, 1, 3, 3]


def by_deadline():
    deadline = time.perf_counter() + 0.002
    while time.perf_counter() < deadline:
        leaf()
    leaf()


def by_the_threads_clock():
    deadline = time.thread_time() + 0.002
    while time.thread_time() < deadline:
        leaf()
    leaf()


def by_sleeping():
    for turn in range(9):
        if leaf() < turn:
            break
        time.sleep(0)
    leaf()


def by_interval():
    waited = time.monotonic() - 1
    if waited > 0:
        leaf()
    leaf()


def by_leaving_early():
    leaf()
    if time.monotonic() < 0:
        return
    leaf()


def only_timed():
    began = time.monotonic()
    leaf()
    return time.monotonic() - began


@pytest.mark.parametrize(
    "work",
    [by_deadline, by_the_threads_clock, by_sleeping, by_interval, by_leaving_early, only_timed],
)
def test_calls_that_hang_on_the_clock_are_left_out_and_no_others(work):
    assert sum(n for site, n in counted(work).items() if site.function == "leaf") == 3


def test_a_method_is_read_at_its_own_lines():
    class Bar:
        def update(self):
            if time.time() > self.due:
                self.draw()

    first = Bar.update.__code__.co_firstlineno
    assert clocked_lines(Bar.update.__code__) == (range(first + 2, first + 3),)


def test_a_loop_that_runs_for_a_time_still_has_its_steps_counted():
    counter, deadline = CallCounter(SimpleNamespace(busy=0)), time.monotonic() + 1e9
    while time.monotonic() < deadline:
        calls = counted(leaf, counter)
        break
    assert sum(calls.values()) == 3


def test_memory_is_bounded_and_no_call_is_lost(monkeypatch):
    monkeypatch.setattr(module, "MOST_BRANCHES", 100)
    functions = [eval(f"lambda: abs({number})") for number in range(1000)]
    codes = [weakref.ref(each.__code__) for each in functions]

    def work():
        for each in functions:
            each()

    counter = CallCounter(SimpleNamespace(busy=0))
    calls = counted(work, counter)
    functions.clear()
    assert sum(calls.values()) == 2001
    assert sum(code() is not None for code in codes) <= 100


def test_counts_that_overlap_have_each_their_own_calls():
    counter, inner = CallCounter(SimpleNamespace(busy=0)), {}

    def work():
        leaf()
        inner.update(counted(leaf, counter))
        leaf()

    outer = counted(work, counter)
    leaves = [sum(n for s, n in each.items() if s.function == "leaf") for each in (outer, inner)]
    assert leaves == [9, 3]


def test_locals_are_left_alone():
    class Weights:
        pass

    def work(size=1):
        given = locals()
        del given["size"]
        weights = Weights()
        alive = weakref.ref(weights)
        abs(size)
        del weights
        seen.extend([alive(), "size" in given])

    seen = []
    counted(work)
    assert seen == [None, False]


@pytest.mark.parametrize("begins", ["before", "inside"])
def test_another_profiler_keeps_its_hook_and_its_figures(begins):
    profile = cProfile.Profile()
    if begins == "before":
        profile.enable()
    absence = counted(profile.enable if begins == "inside" else int)
    leaf()
    profile.disable()
    assert absence == "profiler"
    assert [e.callcount for e in profile.getstats() if e.code is leaf.__code__] == [1]


def test_a_hook_that_is_put_back_later_removes_itself():
    found = []
    counted(lambda: found.append(sys.getprofile()))
    sys.setprofile(found[0])
    leaf()
    assert sys.getprofile() is None


def test_a_tracer_sees_the_same_and_changes_no_count():
    def tracer(frame, event, _):
        if frame.f_code is leaf.__code__:
            events.append(event)
            return tracer
        return None

    events, before = [], sys.gettrace()
    sys.settrace(tracer)
    try:
        calls = total(leaf)
    finally:
        sys.settrace(before)
    assert (calls, events) == (3, ["call", "line", "return"])


def test_endless_recursion_is_still_the_users_error():
    def endless():
        endless()

    def work():
        with pytest.raises(RecursionError):
            endless()

    assert counted(work) == "recursion"


_CACHE = {}


def cached():
    if "key" not in _CACHE:
        _CACHE["key"] = leaf()


def test_a_tree_that_was_used_before_gives_the_same_counts():
    def calls(tree, skips_caches):
        _CACHE.clear()
        counter = CallCounter(SimpleNamespace(busy=0), tree=tree)
        count = counter.start(skips_caches=skips_caches)
        cached()
        return counter.stop(count)

    tree, order = module.Tree(), (False, True, False, True)
    used, fresh = ([calls(each, skips) for skips in order] for each in (tree, None))
    assert used == fresh
    assert [sum(each.values()) for each in used] == [4, 1, 4, 1]
