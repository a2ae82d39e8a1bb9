"""What the sampler makes of another thread's frames."""

import gc
import math
import queue
import sys
import threading
import time
import weakref
from time import sleep

import pytest
import torch

from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.instruments import Instruments
from pytest_torchperf._probes.timing.on_host import is_on_host
from pytest_torchperf._probes.timing.stacks import Profile, other_threads

MATRIX = torch.ones(600, 600)


def test_sampling_keeps_nothing_of_another_thread_alive():
    """A loader's pinning thread holds batches, which a forked worker must not find as garbage."""
    pinned, sampled, done, batches = threading.Event(), threading.Event(), threading.Event(), []

    def pin():
        batch = torch.ones(1)
        batches.append(weakref.ref(batch))
        pinned.set()
        done.wait()

    sampler, profile = Instruments(Settings(), announce=print).sampler, Profile("test")
    profile.merge = lambda *_: sampled.set()
    thread = threading.Thread(target=pin)
    gc.disable()
    try:
        thread.start()
        pinned.wait()
        sampler.open(profile, quiet=True)
        sampled.wait()
        sampler.stop()
        done.set()
        thread.join()
        assert batches[0]() is None
    finally:
        gc.enable()


def test_following_another_threads_frames_cannot_start_a_collection():
    """One that gives up the GIL inside `f_back` corrupts memory on Python 3.11."""
    deep, done = threading.Event(), threading.Event()

    def descend(levels):
        return descend(levels - 1) if levels else deep.set() or done.wait()

    thread = threading.Thread(target=descend, args=(200,))
    thread.start()
    deep.wait()
    gc.disable()
    try:
        frame, made = other_threads()[thread.ident], gc.get_count()[0]
        while frame is not None:
            frame = frame.f_back
        assert gc.get_count()[0] - made < 100 or sys.version_info >= (3, 12)
    finally:
        gc.enable()
        done.set()
        thread.join()


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_sample_is_dropped_if_the_plugins_own_code_began_meanwhile(overtaken):
    tools, profile = Instruments(Settings(), announce=print), Profile("loop", announce_at=math.inf)

    def late():
        tools.clock.busy += overtaken
        return ()

    tools.sampler._open, tools.sampler._current = [profile], late
    tools.sampler._sample(1.0, 0.5)
    assert profile.seconds == ({} if overtaken else {"all": {(): 0.5}})


def sleeps(laps):
    for _ in laps:
        time.sleep(0.001)


def sleeps_by_name(laps):
    for _ in laps:
        sleep(0.001)


def computes(laps):
    total = 0
    for _ in laps:
        total ^= 1


def waits(laps):
    for _ in laps:
        threading.Event().wait(0.001)


def multiplies(laps, x=MATRIX):
    for _ in laps:
        x @ x / math.sqrt(2)


def calls_a_method(laps, x=MATRIX):
    for _ in laps:
        x.matmul(x).add(math.sqrt(2))


def calls_torch(laps, x=MATRIX):
    for _ in laps:
        torch.addmm(x, x, x, alpha=math.sqrt(2))


NAMED = pytest.mark.skipif(sys.version_info < (3, 11), reason="instructions have no columns")


@pytest.mark.parametrize(
    ("work", "on_host"),
    [
        pytest.param(sleeps, True, marks=NAMED),
        pytest.param(sleeps_by_name, True, marks=NAMED),
        pytest.param(computes, True, marks=NAMED),
        (waits, False),
        (multiplies, False),
        (calls_a_method, False),
        (calls_torch, False),
    ],
)
def test_host_code_is_told_from_operators(work, on_host):
    going, begun, seen = [True], queue.SimpleQueue(), []
    laps = map(begun.put, iter(going.__len__, 0))  # all in C, so it is in no sample
    thread = threading.Thread(target=work, args=(laps,))
    thread.start()
    for _ in range(15):
        for _ in range(begun.qsize() + 1):  # until a new lap has begun
            begun.get()
        frame = other_threads()[thread.ident]
        seen.append(is_on_host(frame, ((frame.f_code, frame.f_lineno),)))
    going.clear()
    thread.join()
    assert seen.count(on_host) > len(seen) / 2
