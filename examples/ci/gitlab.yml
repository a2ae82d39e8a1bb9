# Add this to .gitlab-ci.yml, and switch on "Pipelines must succeed" for merge requests.
# For the comment, put a project access token (role Reporter, scope api) in the masked variable
# TORCHPERF_TOKEN, with the environment scope torchperf-comment, so that the tests do not get it.
.torchperf:
  image: python:3.11
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  before_script:
    - pip install -r requirements-test.txt -e .
    # A merged-results pipeline runs on top of the target's head. Only there is the first one set.
    - COMMIT=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    # Under this name, the commands in a failure also work in your own clone.
    - BASE=origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME
    - git update-ref "refs/remotes/$BASE" "$COMMIT"
  artifacts:
    when: always
    paths: [torchperf-report/]
    reports:
      junit: junit.xml

counts:
  extends: .torchperf
  script:
    - pytest --torchperf-strict --torchperf-report-dir=torchperf-report/counts --junitxml=junit.xml

timing:
  extends: .torchperf
  script:
    - pytest --torchperf-against="$BASE" --torchperf-report-dir=torchperf-report/timing --junitxml=junit.xml

baselines: # what the request changes in them; and this runner's, for those on another kind of machine
  extends: .torchperf
  allow_failure: true # the gates report failures, and the other tests are recorded
  script:
    - python -m pytest_torchperf diff "$BASE" > baselines.md
    - pytest --torchperf-update --junitxml=junit.xml
  artifacts:
    name: torchperf-baselines
    paths: [.torchperf/, baselines.md]

comment:
  image: alpine:3
  needs: [counts, timing, baselines]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: always
  allow_failure: true
  environment: { name: torchperf-comment, action: access }
  variables:
    GIT_STRATEGY: none
  before_script:
    - apk add curl jq
  script:
    - |
      part() { # without its folded tables, and short enough to read
        [ -s "$2" ] || { printf '## %s: the job gave no report\n\n' "$1"; return; }
        LC_ALL=C awk -v name="$1" '/^<details>/,/^<\/details>/ { next }
          (bytes += length + 1) > 21000 { print "</pre>\n\nThe rest is in the full report."; exit }
          { sub(/^## torchperf:/, "## torchperf " name ":"); print } END { print "" }' "$2"
      }
      {
        echo '<!-- torchperf comment -->'
        part counts torchperf-report/counts/summary.md
        part timing torchperf-report/timing/summary.md
        part baselines baselines.md
        echo "[Full reports and recorded baselines]($CI_PIPELINE_URL)"
      } > comment.md
    - |
      [ -n "$TORCHPERF_TOKEN" ] || { echo "No token, as in a fork: see the artifact comment.md."; exit 0; }
      api() { curl --fail --silent --show-error --header "PRIVATE-TOKEN: $TORCHPERF_TOKEN" "$@"; }
      notes="$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      api "$CI_API_V4_URL/user" > user.json
      api "$notes?sort=asc&per_page=100" > notes.json
      id=$(jq --slurpfile user user.json 'first(.[] | select(.author.id == $user[0].id)
        | select(.body | startswith("<!-- torchperf comment -->")) | .id)' notes.json)
      method=POST
      [ -z "$id" ] || method=PUT notes="$notes/$id"
      api --request "$method" --data-urlencode body@comment.md "$notes" > /dev/null
  artifacts:
    when: always
    expose_as: torchperf
    paths: [comment.md]
