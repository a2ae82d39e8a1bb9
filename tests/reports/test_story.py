"""One failure is one story: in the test's text, the summaries and the annotations."""

from dataclasses import replace
from xml.etree import ElementTree

from pytest_torchperf._model.codec import decode, encode
from pytest_torchperf._model.results import Finding, finding
from pytest_torchperf._model.topics import about
from pytest_torchperf._reports.story import told

ACCEPT = "To accept the change: CMD"
SWITCH = about("switch", "Autocast was on, and is now off.")


def row(kind, name, rise):
    return about(kind, f"{kind} {name}: +{rise}", name)


def rose(metric, before, value, *causes):
    found = finding(metric, "fail", f"{metric} rose", *causes, value=value, limit=before * 1.05)
    return replace(found, before=before, accept=ACCEPT)


def test_metrics_come_largest_first_then_each_cause_once_then_one_command():
    findings = [
        rose("syncs", 0, 1, SWITCH, row("line", "net.py:7", 1)),
        rose("ops", 100, 120, SWITCH, row("module", "head", 20), row("operator", "add", 20)),
        rose("flops", 10, 90, SWITCH, row("module", "head", 80), row("operator", "mm", 80)),
    ]
    stored = [decode(Finding, encode(each)) for each in findings]
    assert told([("train", each) for each in stored]).split("\n") == [
        "train: flops rose",
        "train: syncs rose",
        "train: ops rose",
        f"  {SWITCH}",
        "  [syncs] line net.py:7: +1",
        "  [flops] module head: +80",
        "  [flops] operator mm: +80",
        "  [ops] operator add: +20",
        f"  {ACCEPT}",
    ]


def test_topics_survive_the_way_from_a_paired_run_which_has_no_command_yet():
    context = about("context", "New operators: select.", "operators")
    paired = [rose("python_calls", 100, 400, context), rose("syncs", 0, 1, context, SWITCH)]
    sent = [decode(Finding, encode(replace(each, accept=""))) for each in paired]
    lines = told([("forward", replace(each, accept=ACCEPT)) for each in sent]).split("\n")
    assert lines[2:] == [f"  {SWITCH}", f"  {context}", f"  {ACCEPT}"]


def test_long_lists_give_way_to_the_first_cause_of_each_metric():
    metrics = ["flops", "syncs", "ops", "recompiles"]
    findings = [
        (name, rose(metric, 1, 9 - rank, *(row("module", f"{metric}.{n}", 1) for n in range(9))))
        for name in ("train", "forward")
        for rank, metric in enumerate(metrics)
    ]
    lines = told(findings).split("\n")
    assert len(lines) == 9
    assert lines[:4] == [f"train: {metric} rose; also in forward" for metric in metrics]
    assert all(f"  [{metric}] module {metric}.0: +1" in lines for metric in metrics)


def test_a_lone_finding_keeps_its_lines_as_far_as_they_fit():
    modules = [row("module", f"layers.{n}", 1) for n in range(20)]
    lines = told([("train", rose("ops", 1, 2, *modules, row("operator", "add", 9)))]).split("\n")
    assert [line.strip() for line in lines[1:]] == [*modules[:12], "operator add: +9", ACCEPT]


def test_what_no_command_accepts_comes_first_and_whole():
    leak = finding("ram_growth", "fail", "it leaks", "`total` holds it", cure="Fix: detach().")
    lines = told([("train", rose("ops", 1, 2)), ("train", leak)]).split("\n")
    assert lines[:3] == ["train: it leaks", "  `total` holds it", "  Fix: detach()."]
    assert lines[3:] == ["train: ops rose", f"  {ACCEPT}"]


def test_a_stored_finding_stands_alone_and_tells_the_same_story():
    found = rose("ops", 1, 2, SWITCH)
    assert encode(found)["message"] == f"ops rose\n{SWITCH}\n{ACCEPT}"
    assert decode(Finding, encode(found)) == found


MODEL = """
from torch import nn

class Net(nn.Linear):
    def forward(self, x):
        for _ in range({reads}):
            x = x * super().forward(x).sum().item()
        return super().forward(x)
"""
TEST = """
    from models.linear import Net

    @pytest.mark.torchperf
    def test_it(torchperf):
        torchperf.using(calls=4).forward(Net(8, 8), torch.ones(8))
"""


def test_the_page_names_the_class_of_a_numbered_layer_at_the_peak(run, pytester):
    run("""
        def test_it(torchperf):
            model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 512))
            torchperf.using(calls=4).forward(torch.ones, 4)
            torchperf.using(calls=4).forward(model, torch.ones(4, 8))
    """)
    page = (pytester.path / "torchperf-report" / "index.html").read_text("utf-8")
    assert "in the forward of module 1 (Linear), at addmm" in page
    assert "at the peak, at ones." in page


def test_every_output_tells_it_once_and_the_annotation_lands_in_the_model(
    run, spend, pytester, monkeypatch
):
    pytester.syspathinsert()
    pytester.makepyfile(**{"models/linear": MODEL.format(reads=0)})  # torch has a linear.py too
    run(TEST, "--torchperf-update")
    pytester.makepyfile(**{"models/linear": MODEL.format(reads=10)})
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(pytester.path))
    ran = run(TEST, "--junitxml=junit.xml", "-rN")
    [annotation] = [line for line in ran.result.outlines if line.startswith("::error")]
    assert annotation.startswith("::error file=models/linear.py,line=6,")
    summary = (pytester.path / "torchperf-report" / "summary.md").read_text()
    printed = "\n".join(line for line in ran.result.outlines if line != annotation)
    page = (pytester.path / "torchperf-report" / "index.html").read_text("utf-8")
    outputs = annotation, summary, printed, page
    assert [text.count("To accept the change") for text in outputs] == [1] * 4
    assert annotation.count("%0A") < 16
    assert page.count('class="finding fail"') == 1
    assert all("To accept the change" in ran.message("test_it", each) for each in ("ops", "syncs"))


def test_the_start_of_a_junit_message_holds_the_cause(run, pytester):
    source = """
        @pytest.mark.torchperf(tolerance={{"saved_time": None}})
        def test_a(torchperf):
            q = torch.ones(1, 4, 64, 16)
            attend = nn.functional.scaled_dot_product_attention
            torchperf.using(calls=4).forward(lambda: attend(q, q, q, dropout_p={}))
    """
    run(source.format(0.0), "--torchperf-update")
    run(source.format(0.1), "--junitxml=junit.xml")
    [failure] = ElementTree.parse(pytester.path / "junit.xml").iter("failure")
    assert "dropout_p=0.1" in failure.get("message")[:500]
    assert failure.text.splitlines()[1].startswith("forward: ")
