"""A side of a pair with a made-up clock and no torch. It takes turns as a real one does.

Its argument is JSON: for each test, a list of [what, measurement name, seconds, steps].
"""

import functools
import json
import sys
import time

from pytest_torchperf._children.link import Link
from pytest_torchperf._children.messages import Collected, Ended
from pytest_torchperf._features.against.pacer import Cut, TurnPacer
from pytest_torchperf._model.evidence import Environment
from pytest_torchperf._model.observation import Observation

MACHINE = Environment("2.13.0", "3.11", "Linux", "x86_64", "some", 2, ())
side, journal, tests = json.loads(sys.argv[1])


def note(name):
    with open(journal, "a") as file:
        print(side, name, file=file)


@functools.cache
def set_up(seconds):
    time.sleep(seconds)


def perform(turns, what, name, seconds=0, steps=10**6):
    if what == "fixture":
        set_up(seconds)
        return
    last_s = None
    for step in range(steps):
        if not turns.turn(name, last_s) and what != "loop":
            return
        if what == "die" and step == 2:
            sys.exit("out of luck")
        if what == "hang" and step == 2:
            time.sleep(300)
        note(name)
        last_s = seconds


link = Link()
order = link.ask(Collected(list(tests), {}))
while order.test:
    turns = TurnPacer(link, order)
    snapshots = {
        name: Observation({"time": seconds}, name=what, kind=what, environment=MACHINE)
        for what, name, seconds, *_ in tests[order.test]
        if what != "fixture"
    }
    try:
        for action in tests[order.test]:
            perform(turns, *action)
    except Cut:
        note("cut")
    order = link.ask(Ended(turns.times, turns.cut, snapshots))
