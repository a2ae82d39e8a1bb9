"""Which lines are taken to fill a cache. Those that are end with a comment."""

import functools
import inspect

import pytest
import torch

from pytest_torchperf._probes.first_use import filling_lines

TABLES, SEEN, ONE = {}, set(), None


def on_a_miss(key):
    if key not in TABLES:
        value = torch.ones(key)  # fills
        TABLES[key] = value  # fills
    return TABLES[key] * 2


def after_a_hit(key):
    found = TABLES.get(key)
    if found is not None:
        return found
    TABLES[key] = torch.ones(key)  # fills
    return TABLES[key]  # fills


def in_a_handler(key):
    try:
        value = TABLES[key]
    except KeyError:
        value = TABLES[key] = torch.ones(key)  # fills
    return value


def once():
    global ONE
    if ONE is None:
        ONE = torch.ones(1)  # fills


def in_a_set(key):
    if key not in SEEN:
        SEEN.add(key)  # fills


class Layer:
    def __init__(self, config):
        if config.use_cache:
            self.key_cache = torch.zeros(config.length)
        if config.length not in self.class_cache:
            self.class_cache[config.length] = torch.ones(1)  # fills

    @classmethod
    def on_the_class(cls):
        if not hasattr(cls, "table"):
            cls.table = torch.ones(  # fills
                1,  # fills
            )  # fills

    def on_the_object(self, length):
        if length > self.cached_length:
            self.cached_length = length  # fills

    def options(self, bias, use_cache):
        rows = {}
        if bias:
            self.bias = torch.ones(1)
        if "a" not in rows or use_cache:
            rows["a"] = self.cache = 1
        if torch.is_grad_enabled():
            rows["b"] = torch.add(1, 2)
        TABLES["always"] = rows


@pytest.mark.parametrize(
    "function",
    [
        *(on_a_miss, after_a_hit, in_a_handler, once, in_a_set),
        *(Layer.__init__, Layer.on_the_class, Layer.on_the_object, Layer.options),
    ],
)
def test_only_a_miss_is_left_out(function):
    lines, first = inspect.getsourcelines(function)
    expected = {number for number, line in enumerate(lines, first) if line.endswith("# fills\n")}
    assert {number for span in filling_lines(function.__code__) for number in span} == expected


def test_all_of_a_cached_function_is_left_out():
    @functools.lru_cache(maxsize=2)
    def cached():
        return inspect.currentframe().f_lineno

    assert any(cached() in span for span in filling_lines(cached.__wrapped__.__code__))


def test_code_without_source_has_none():
    space = {}
    exec("def f():\n    global x\n    if not x:\n        x = 1", space)
    assert filling_lines(space["f"].__code__) == ()
