#!/usr/bin/env bash
# Everything that needs a real GPU, in under 8 minutes, into one report. It installs nothing.
#
#   benchmarks/on_gpu.sh [FOLDER_OF_JPEGS]      the report is $OUT/gpu-report.md, by default in out/
set -uo pipefail
photos=()
[ $# -gt 0 ] && photos=("$(realpath "$1")")
cd "$(dirname "$0")/.."

python=${PYTHON:-$([ -x .venv/bin/python ] && echo .venv/bin/python || echo python3)}
report=${OUT:-out}/gpu-report.md
mkdir -p "$(dirname "$report")"
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
failed=0

say() { printf '%s\n' "$@" | tee -a "$report"; }
has() { "$python" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))" 2>/dev/null; }

# step TITLE SECONDS COMMAND...
step() {
    say "" "## $1" ""
    timeout --kill-after=3 "$2" "${@:3}" 2>&1 | tee -a "$report"
    local status=${PIPESTATUS[0]}
    [ "$status" -eq 0 ] || { failed=1; say "" "FAILED with status $status (124 means it ran out of its $2 s)"; }
    return "$status"
}

: >"$report"
say "# gpuvision on a GPU" "" "$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null)"
for module in cupy numba optree ml_dtypes nvidia.nvimgcodec cvcuda nvidia.dali torchvision kornia jax tensorflow pytest; do
    has "$module" || say "- not installed: $module"
done

step selfcheck 100 "$python" -m gpuvision selfcheck
[ $? -eq 2 ] && exit 2

step benchmarks 150 "$python" -m benchmarks.gpu "${photos[@]}"

if has pytest; then
    step "tests with the frameworks" 80 "$python" -m pytest -q -m card --tb=short tests/test_on_card.py
    step tests 70 "$python" -m pytest -q --backend gpu -m "not card" --tb=short --continue-on-collection-errors
fi

if command -v compute-sanitizer >/dev/null; then
    for tool in memcheck racecheck; do
        step "compute-sanitizer, $tool" 30 compute-sanitizer --tool "$tool" --error-exitcode 1 \
            --kernel-name 'regex=^(gather|resample|crop_rgb|weigh|resize_rgb|jpeg_.*|move|measure|blur|warp|nms_.*|soft_nms|rotated_ious|roi_.*|deform_.*)$' "$python" -m gpuvision selfcheck
    done
else
    say "" "- not installed: compute-sanitizer"
fi

say "" "$([ $failed -eq 0 ] && echo "All steps that ran passed." || echo "Some steps failed.")"
exit $failed
