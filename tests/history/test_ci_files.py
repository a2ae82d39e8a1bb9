"""The CI files to copy: their commands run on a pull request, beside stand-ins for the services."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import yaml
from projects import Project, rendered

FILES = Path(__file__).parents[2] / "examples" / "ci"
GITHUB, GITLAB = (yaml.safe_load((FILES / f"{n}.yml").read_text()) for n in ("github", "gitlab"))
MARKER = "<!-- torchperf comment -->"
TEST = """\
import pytest, torch

@pytest.mark.torchperf(tolerance={{"time": "10 s", "warmup": None, "saved_time": None}})
def test_net(torchperf):
    torchperf.using(calls=3).forward(torch.nn.Linear(10, {}), torch.ones(10))
"""
#: `gh api`, on comments in a file. A token named "fork" may only read.
GH = """\
#!/bin/bash
set -e
if [ "$2" = --paginate ]; then
  [ "$3" = repos/team/model/issues/7/comments ]
  exec jq -r "$5" "$COMMENTS"
fi
[ "$GH_TOKEN" != fork ] || { echo "HTTP 403" >&2; exit 1; }
case "$4 $5" in
  "POST repos/team/model/issues/7/comments")
    edit='. + [{id: (length + 100), user: {login: "github-actions[bot]"}, body: $body}]' ;;
  "PATCH repos/team/model/issues/comments/"*)
    edit="(.[] | select(.id == ${5##*/}) | .body) = \\$body" ;;
  *) exit 1 ;;
esac
after=$(jq --rawfile body "${7#body=@}" "$edit" "$COMMENTS")
echo "$after" > "$COMMENTS"
"""

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or not all(map(shutil.which, ("bash", "curl", "jq"))),
    reason="needs bash, curl and jq",
)


def shell(script, folder, environment, program="bash"):
    path = os.pathsep.join((environment.get("PATH", ""), str(Path(sys.executable).parent)))
    environment = {**os.environ, **environment, "PATH": f"{path}:{os.environ['PATH']}".lstrip(":")}
    command = [program, "-e", "-c", script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Request:
    """It doubles a layer and records that, but then widens it again without recording."""

    def __init__(self, pytester, monkeypatch, capsys):
        self.pytester, self.monkeypatch = pytester, monkeypatch
        project = self.project = Project(pytester.path / "project", monkeypatch, capsys)
        project.write(".gitignore", "__pycache__\n.pytest_cache\n")
        project.write("pytest.ini", "[pytest]\nasyncio_default_fixture_loop_scope = function\n")
        for branch, width in (("base", 10), ("feature", 20)):
            project.git("checkout", "-qb", branch)
            project.write("test_net.py", TEST.format(width))
            pytester.runpytest("--torchperf-update").assert_outcomes(passed=1)
            project.commit(branch)
        project.write("test_net.py", TEST.format(30))
        project.commit("Widen again")
        project.git("checkout", "-qb", "merge", "base")
        project.git("merge", "-q", "--no-ff", "-m", "Merge", "feature")
        self.artifacts = pytester.mkdir("artifacts")

    def checkout(self, depth):
        shutil.rmtree(self.project.folder.with_name("clone"), ignore_errors=True)
        folder = self.project.clone(depth)
        self.monkeypatch.chdir(folder)
        return folder

    def run(self, command, environment, before=""):
        """Its exit status. Pytest runs in this process, with the words that a shell gives it."""
        if not command.startswith("pytest "):
            shell(before + command, Path.cwd(), environment)
            return 0
        words = shell(f"{before}printf '%s\\0' {command}", Path.cwd(), environment).split("\0")
        return self.pytester.runpytest(*words[1:-1]).ret

    def check(self, comment, recorded):
        page = rendered(comment)
        assert comment.startswith(MARKER)
        assert "torchperf counts: 1 test failed" in page.text
        assert "torchperf timing: 1 test failed" in page.text
        flops = [row[3:6] for row in page.rows if row[2] == "flops"]
        assert flops == [
            ["400", "600", "+50.0%"],
            ["200", "600", "+200.0%"],
            ["200", "400", "+100.0%"],
        ]
        assert "from 200 in origin/main" in page.text
        assert "details" not in page.tags
        self.checkout(1)
        shutil.copytree(recorded, ".torchperf", dirs_exist_ok=True)
        self.pytester.runpytest("--torchperf-strict").assert_outcomes(passed=1)


@pytest.fixture
def request_(pytester, monkeypatch, capsys):
    return Request(pytester, monkeypatch, capsys)


def github_job(request, job, matrix):
    """Whether it passed."""
    passed, base = True, {"GITHUB_BASE_REF": "main"}
    quoted = {name: json.dumps(value)[1:-1] for name, value in matrix.items()}
    for step in job["steps"]:
        step = json.loads(
            re.sub(r"\$\{\{ matrix\.(\w+) }}", lambda m: quoted[m[1]], json.dumps(step))
        )
        action, given = step.get("uses", "").partition("@")[0], step.get("with", {})
        if not passed and step.get("if") != "${{ !cancelled() }}":
            continue
        if action == "actions/checkout":
            request.checkout(given["fetch-depth"])
        elif action == "actions/upload-artifact":
            source, target = Path(given["path"]), request.artifacts / given["name"]
            assert given.get("include-hidden-files") or not source.name.startswith(".")
            target.mkdir()
            for each in source.iterdir() if source.is_dir() else [source]:
                shutil.move(each, target)
        elif "run" in step and not step["run"].startswith("pip "):
            passed &= request.run(step["run"], base) == 0 or step.get("continue-on-error", False)
    return passed


def github_comment(folder, comments, token="ours"):
    """The comments afterwards, and what the job printed."""
    gh = folder / "bin" / "gh"
    gh.parent.mkdir(exist_ok=True)
    gh.write_text(GH)
    gh.chmod(0o755)
    (folder / "comments.json").write_text(json.dumps(comments))
    environment = {"GH_TOKEN": token, "PR": "7", "GITHUB_REPOSITORY": "team/model"}
    environment |= {"PATH": str(gh.parent), "COMMENTS": "comments.json"}
    environment |= {"GITHUB_STEP_SUMMARY": "summary.md"}
    scripts = (step["run"] for step in GITHUB["jobs"]["comment"]["steps"] if "run" in step)
    printed = "".join(shell(script, folder, environment) for script in scripts)
    return json.loads((folder / "comments.json").read_text("utf-8")), printed


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    own = sorted(FILES.parents[1].glob(".github/workflows/*.yml"))
    done = subprocess.run(
        ["actionlint", FILES / "github.yml", *own], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_github_gates_comments_and_records(request_):
    jobs = GITHUB["jobs"]
    for matrix in jobs["gate"]["strategy"]["matrix"]["include"]:
        assert not github_job(request_, jobs["gate"], matrix)
    assert github_job(request_, jobs["baselines"], {})
    folder = request_.pytester.mkdir("comment")
    for artifact in request_.artifacts.glob(jobs["comment"]["steps"][0]["with"]["pattern"]):
        shutil.copytree(artifact, folder, dirs_exist_ok=True)
    [comment], _ = github_comment(folder, [])
    request_.check(comment["body"], request_.artifacts / "torchperf-baselines")


def test_github_updates_its_own_comment_and_no_other(tmp_path):
    others = [
        {"id": 1, "user": {"login": "someone"}, "body": f"{MARKER} quoted"},
        {"id": 2, "user": {"login": "github-actions[bot]"}, "body": "Coverage"},
    ]
    comments, _ = github_comment(tmp_path, others)
    assert "## baselines: the job gave no report" in comments[2]["body"]
    (tmp_path / "baselines.md").write_text("Now there is one.")
    *untouched, ours = github_comment(tmp_path, comments)[0]
    assert (untouched, ours["id"]) == (others, comments[2]["id"])
    assert "Now there is one." in ours["body"]


def test_a_fork_gets_the_step_summary_and_a_long_report_fits(tmp_path):
    for name in ("counts/summary.md", "timing/summary.md", "baselines.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"## {name}\n\n<pre>" + "é long line\n" * 5000, "utf-8")
    comments, printed = github_comment(tmp_path, [], token="fork")
    summary = (tmp_path / "summary.md").read_text("utf-8")
    assert (comments, printed[:10]) == ([], "::notice::")
    assert len(summary.encode()) < 65_536
    assert rendered(summary).tags.count("h2") == 3


def test_only_the_job_without_a_checkout_may_write():
    assert GITHUB["permissions"] == {"contents": "read"}
    [job] = [job for job in GITHUB["jobs"].values() if "permissions" in job]
    assert job["permissions"] == {"pull-requests": "write"}
    assert "checkout" not in json.dumps(job)


@pytest.fixture
def gitlab():
    """The notes of one merge request, and the variables that lead to them."""
    notes, root = (
        [{"id": 1, "author": {"id": 5}, "body": MARKER}],
        "/projects/3/merge_requests/7/notes",
    )

    class Api(BaseHTTPRequestHandler):
        def answer(self):
            path = self.path.partition("?")[0]
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode())
            if (self.command, path) == ("POST", root):
                notes.append({"id": 100 + len(notes), "author": {"id": 9}, "body": form["body"][0]})
            for note in notes if self.command == "PUT" else ():
                if path == f"{root}/{note['id']}":
                    note["body"] = form["body"][0]
            self.send_response(200 if self.headers["PRIVATE-TOKEN"] == "secret" else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"id": 9} if path == "/user" else notes).encode())

        do_GET = do_POST = do_PUT = answer

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        variables = {"CI_API_V4_URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        yield notes, variables | {"CI_MERGE_REQUEST_PROJECT_ID": "3", "CI_MERGE_REQUEST_IID": "7"}
        server.shutdown()


def test_gitlab_gates_comments_and_records(request_, gitlab):
    base = {"CI_MERGE_REQUEST_DIFF_BASE_SHA": request_.project.git("rev-parse", "base")}
    base["CI_MERGE_REQUEST_TARGET_BRANCH_NAME"] = "main"
    statuses, folder = {}, request_.artifacts
    for name in GITLAB["comment"]["needs"]:
        job = GITLAB[GITLAB[name]["extends"]] | GITLAB[name]
        before = "".join(
            f"{line}\n" for line in job["before_script"] if not line.startswith("pip ")
        )
        request_.checkout(depth=100)
        statuses[name] = [request_.run(line, base, before) for line in job["script"]]
        for path in map(Path, job["artifacts"]["paths"]):
            if path.is_dir():
                shutil.copytree(path, folder / path, dirs_exist_ok=True)
            else:
                shutil.copy(path, folder)
    assert statuses == {"counts": [1], "timing": [1], "baselines": [0, 0]}
    (notes, variables), script = gitlab, "\n".join(GITLAB["comment"]["script"])
    assert "No token" in shell(script, folder, variables | {"TORCHPERF_TOKEN": ""}, "sh")
    for pipeline in ("first", "second"):
        given = {"TORCHPERF_TOKEN": "secret", "CI_PIPELINE_URL": pipeline}
        shell(script, folder, variables | given, "sh")
    quoted, ours = notes
    assert quoted["body"] == MARKER
    assert ours["body"].endswith("(second)\n")
    request_.check(ours["body"], folder / ".torchperf")
