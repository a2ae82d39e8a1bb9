"""The search of `bisect`, on made-up histories whose times and counts are known."""

import random
import statistics

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_torchperf._features.bisect.commits import Commit
from pytest_torchperf._features.bisect.search import Comparison, Question, Search
from pytest_torchperf._features.bisect.telling import tell
from pytest_torchperf._model.results import Finding

TIME, OPS = (Question("test_it", "forward", metric) for metric in ("time", "ops"))


class MadeUp:
    """A line of commits. `slower` and `ops` give the factor that a commit brings in."""

    def __init__(self, commits, slower=(), ops=(), broken=(), spread=0.0, seed=0):
        self.commits = [Commit(f"{n:010}", f"Version {n}") for n in range(commits + 1)]
        self.factors, self.broken = {TIME: dict(slower), OPS: dict(ops)}, set(broken)
        self.chance, self.spread, self.pairs = random.Random(seed), spread, 0

    def line(self, good, bad):
        return self.commits[int(good.hash) : int(bad.hash) + 1]

    def branches(self, before, merge):
        return []

    def level(self, key, commit):
        level = 100.0
        for number, factor in self.factors[key].items():
            level *= factor if number <= int(commit.hash) else 1
        return level

    def compare(self, earlier, later, tests, *, once):
        pairs = 1 if once else 5
        self.pairs += pairs
        if {int(earlier.hash), int(later.hash)} & self.broken:
            return Comparison({}, {"test_it": "it fails"}, int(earlier.hash) in self.broken)
        findings = {}
        for key, allowed in ((TIME, 1.03), (OPS, 1.05)):
            before, value = self.level(key, earlier), self.level(key, later)
            verdict = "fail" if value > before * allowed else "pass"
            if key == TIME:
                value *= 1 + self.chance.gauss(0, self.spread / pairs**0.5)
                verdict = "inconclusive" if once else verdict
            figures = value, before * allowed, "s", f"{key.metric} {value:.0f}, was {before:.0f}"
            findings[key] = Finding(key.metric, verdict, *figures, ("A cause.",), before=before)
        return Comparison(findings)

    def search(self):
        search = Search(self, self.compare, lambda _: None)
        self.found = search.run(self.commits[0], self.commits[-1], ["test_it"])
        self.text = "\n".join(tell(self.found, "v1"))
        return [([int(c.hash) for c in each.commits], each.status) for each in self.found.suspects]


def test_noisy_pairs_find_six_percent_in_fewer_than_sure_verdicts_take():
    trials = [MadeUp(32, {1 + n % 32: 1.06}, spread=0.02, seed=n) for n in range(200)]
    right = [each.search() == [([1 + n % 32], "confirmed")] for n, each in enumerate(trials)]
    assert sum(right) >= 196
    assert statistics.mean(each.pairs for each in trials) < 21  # against 30


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.integers(1, 60), st.data(), st.sampled_from(["slower", "ops"]))
def test_the_suspects_are_the_culprit_and_the_commits_that_hide_it(commits, data, kind):
    culprit = data.draw(st.integers(1, commits))
    broken = data.draw(st.sets(st.integers(1, commits))) - {commits}
    running = [n for n in range(commits + 1) if n not in broken]
    fast, slow = max(n for n in running if n < culprit), min(n for n in running if n >= culprit)
    history = MadeUp(commits, **{kind: {culprit: 1.2}}, broken=broken)
    assert history.search() == [(list(range(fast + 1, slow + 1)), "confirmed")]
    assert ("Cannot decide between" in history.text) == (slow - fast > 1)
    assert ("The first commit" in history.text) == (slow - fast == 1)


def test_counts_take_one_pair_a_step_and_the_last_lines_name_the_commit():
    history = MadeUp(32, ops={11: 2})
    assert history.search() == [([11], "confirmed")]
    assert history.pairs == 1 + 5 + 1 + 6  # the last, to rule out an earlier slowdown
    assert history.text.splitlines()[-4:] == [
        "The first commit that added work: 0000000011 Version 11",
        "  test_it",
        "    forward: ops 200, was 100",
        "      A cause.",
    ]


def test_the_first_slowdown_is_found_though_a_later_one_is_larger():
    assert MadeUp(32, {5: 1.06, 20: 1.5}).search() == [([5], "confirmed")]


def test_a_slowdown_is_found_before_a_commit_that_added_work():
    history = MadeUp(32, {5: 1.06}, ops={20: 2})
    assert history.search() == [([20], "confirmed"), ([5], "confirmed")]
    assert history.text.index("A later commit") < history.text.index("The first commit")


def test_a_slowdown_that_built_up_blames_no_commit():
    history = MadeUp(32, dict.fromkeys(range(10, 20), 1.01))
    [(commits, status)] = history.search()
    assert status == "spread"
    assert 12 in commits
    assert "Cannot decide" in history.text
    assert "The first commit" not in history.text


def test_a_good_commit_that_is_not_faster_is_said_so():
    history = MadeUp(8, {3: 0.8})
    assert history.search() == []
    assert "v1 is not faster than HEAD" in history.text
