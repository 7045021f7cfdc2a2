#!/usr/bin/env bash
# Install the committed tree in a clean environment, and run tests against the installed package.
#   try_versions.sh oldest [PYTEST ARGS]   a wheel, with each dependency at its lower bound
#   try_versions.sh newest [PYTEST ARGS]   from the git URL, with whatever pip picks
set -euo pipefail
root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
end=${1:?give oldest or newest}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
python3 -m venv venv
if [ "$end" = oldest ]; then
  sed -n '/^dependencies/,/^all/p' "$root/pyproject.toml" |
    sed -nE 's/.*"([a-z0-9-]+)(\[[a-z]+\])?>=([0-9.]+).*/\1==\3/p' >oldest.txt
  venv/bin/pip wheel --quiet --no-deps "git+file://$root"
  venv/bin/pip install --quiet -c oldest.txt "$(echo lit_rl-*.whl)[all]"
else
  venv/bin/pip install --quiet "lit_rl[all] @ git+file://localhost$root"
fi
venv/bin/pip install --quiet pytest pytest-xdist hypothesis playwright
venv/bin/pip freeze
git -C "$root" archive HEAD tests scripts examples docs README.md pyproject.toml | tar -x
# The source is not unpacked, so the tests that read it or follow links into it are left out.
OMP_NUM_THREADS=1 venv/bin/pytest -n 2 --dist loadfile -m 'not slow' \
  --ignore tests/product/test_install.py --ignore tests/product/test_runtime.py \
  --ignore tests/product/test_new_component.py \
  --deselect tests/product/test_manual.py::test_links_lead_somewhere "${@:2}"
