# Copy this to .github/workflows/performance.yml, and make `counts` and `timing` required checks.
name: Performance
on: pull_request

permissions:
  contents: read

concurrency: # an older run must not overwrite the comment of a newer one
  group: performance-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: counts, option: --torchperf-strict }
          - { name: timing, option: '--torchperf-against="origin/$GITHUB_BASE_REF"' }
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # the pull request's merge commit, and the base as its first parent
      - name: Name the base, so that the commands in a failure also work in your own clone
        run: git update-ref "refs/remotes/origin/$GITHUB_BASE_REF" HEAD^1
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install -r requirements-test.txt -e .
      - run: pytest ${{ matrix.option }} --torchperf-report-dir=torchperf-report/${{ matrix.name }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: torchperf-report-${{ matrix.name }}
          path: torchperf-report/

  baselines:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
      - run: git update-ref "refs/remotes/origin/$GITHUB_BASE_REF" HEAD^1
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install -r requirements-test.txt -e .
      - name: Show what this pull request changes in the baselines
        run: python -m pytest_torchperf diff "origin/$GITHUB_BASE_REF" > baselines.md
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: torchperf-report-diff
          path: baselines.md
      - name: Record baselines for those who work on another kind of machine
        run: pytest --torchperf-update
        continue-on-error: true # the gate reports failures, and the other tests are recorded
      - uses: actions/upload-artifact@v7
        with:
          name: torchperf-baselines
          path: .torchperf/
          include-hidden-files: true

  comment: # the only job that may write, and it runs none of the pull request's code
    needs: [gate, baselines]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    env:
      GH_TOKEN: ${{ github.token }}
      PR: ${{ github.event.pull_request.number }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: torchperf-report-*
          merge-multiple: true
      - name: Write the comment
        run: |
          part() { # without its folded tables, and within a third of the longest comment
            [ -s "$2" ] || { printf '## %s: the job gave no report\n\n' "$1"; return; }
            LC_ALL=C awk -v name="$1" '/^<details>/,/^<\/details>/ { next }
              (bytes += length + 1) > 21000 { print "</pre>\n\nThe rest is in the full report."; exit }
              { sub(/^## torchperf:/, "## torchperf " name ":"); print } END { print "" }' "$2"
          }
          {
            echo '<!-- torchperf comment -->'
            part counts counts/summary.md
            part timing timing/summary.md
            part baselines baselines.md
            echo "[Full reports and recorded baselines]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID)"
          } > comment.md
          cat comment.md >> "$GITHUB_STEP_SUMMARY"
      - name: Post it, or update the earlier one
        run: |
          issues="repos/$GITHUB_REPOSITORY/issues"
          ours='.[] | select(.user.login == "github-actions[bot]")
            | select(.body | startswith("<!-- torchperf comment -->")) | .id'
          ids=$(gh api --paginate "$issues/$PR/comments" --jq "$ours")
          method=POST path="$issues/$PR/comments"
          [ -z "$ids" ] || method=PATCH path="$issues/comments/${ids%%[!0-9]*}"
          gh api --silent --method "$method" "$path" --field body=@comment.md ||
            echo "::notice::No comment was posted: a fork's token cannot write. See this run's summary."
