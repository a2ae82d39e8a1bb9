"""What the sampler makes of another thread's frames."""

import gc
import math
import sys
import threading
import time
import weakref
from time import sleep

import pytest
import torch

from pytest_torchperf._model.settings import Settings
from pytest_torchperf._probes.instruments import Instruments
from pytest_torchperf._probes.timing.instructions import is_on_host
from pytest_torchperf._probes.timing.stacks import Profile, other_threads

MATRIX = torch.ones(600, 600)


def test_sampling_keeps_nothing_of_another_thread_alive():
    """A loader's pinning thread holds batches, which a forked worker must not find as garbage."""
    done, batches = threading.Event(), []

    def pin():
        batch = torch.ones(1)
        batches.append(weakref.ref(batch))
        done.wait()

    sampler, profile = Instruments(Settings(), announce=print).sampler, Profile("test")
    thread = threading.Thread(target=pin)
    gc.disable()
    try:
        thread.start()
        sampler.open(profile, quiet=True)
        while not (batches and len(profile.seconds)):
            time.sleep(0.05)
        sampler.stop()
        done.set()
        thread.join()
        assert batches[0]() is None
    finally:
        gc.enable()


def sleeps(going):
    while going:
        time.sleep(0.01)


def sleeps_by_name(going):
    while going:
        sleep(0.01)


def computes(going):
    total = 0
    while going:
        total += 1


def waits(going):
    while going:
        threading.Event().wait(0.01)


def multiplies(going, x=MATRIX):
    while going:
        x @ x / math.sqrt(2)


def calls_a_method(going, x=MATRIX):
    while going:
        x.matmul(x).add(math.sqrt(2))


def calls_torch(going, x=MATRIX):
    while going:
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
    going, seen = [True], []
    thread = threading.Thread(target=work, args=(going,))
    thread.start()
    for _ in range(15):
        time.sleep(0.004)
        frame = other_threads()[thread.ident]
        seen.append(is_on_host(frame, (frame.f_code,)))
    going.clear()
    thread.join()
    assert seen.count(on_host) > len(seen) / 2
