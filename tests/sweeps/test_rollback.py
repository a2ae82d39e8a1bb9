"""What a trial call does to the user's objects is undone."""

import functools
import random

import numpy
import pytest
import torch
from torch import nn

from pytest_torchperf._measure.fake.rollback import Journal


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        (torch.Generator(), lambda it: torch.rand((), generator=it).item()),
        (random.Random(0), lambda it: it.random()),
        (numpy.random.RandomState(0), lambda it: it.random()),
        (numpy.random.default_rng(0), lambda it: it.random()),
    ],
)
def test_a_generator_of_the_users_own_draws_the_same_again(generator, draw):
    journal = Journal([functools.partial(draw, generator)])
    first = draw(generator)
    journal.restore()
    assert draw(generator) == first


def test_state_is_found_behind_methods():
    seen, tallied, listed = [], [], []

    class Trainer:
        __slots__ = ("last", "steps")
        calls = 0

        @staticmethod
        def tally():
            tallied.append(1)

        def step(self):
            self.steps += 1
            self.last = Trainer.cached = 5
            Trainer.calls += 1
            seen.append(1)
            self.tally()

    trainer = Trainer()
    trainer.steps = 0
    journal = Journal([trainer.step, listed.append])
    trainer.step(), listed.append(1)
    journal.restore()
    assert (trainer.steps, Trainer.calls, seen, tallied, listed) == (0, 0, [], [], [])
    assert not hasattr(trainer, "last")
    assert not hasattr(Trainer, "cached")


def test_weights_are_put_back_after_each_trial():
    model = nn.Linear(256, 256)
    model.register_buffer("edges", torch.eye(256).to_sparse())
    before, pending = model.weight.detach().clone(), model(torch.ones(256, requires_grad=True))
    journal = Journal([model])
    assert not journal.keep_values(most_bytes=1000)
    assert journal.keep_values(most_bytes=2**20)
    for _ in range(2):
        model(torch.ones(256)).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        journal.restore()
        assert torch.equal(model.weight, before)
        assert model.weight.grad is None
    pending.sum().backward()
