#!/usr/bin/env bash
# Runs the pinned golangci-lint on the product and on bench/. Arguments, such as --fix, are passed on.
set -euo pipefail
cd "$(dirname "$0")/.."
linter=$(go -C tools/lint tool -n golangci-lint)
status=0
for module in . bench; do
  (cd "$module" && "$linter" run "$@") || status=$?
done
exit "$status"
