#!/usr/bin/env bash
# Everything that needs a real GPU, the most valuable first, into one report. It installs nothing.
#
#   benchmarks/on_gpu.sh [FOLDER_OF_JPEGS]
#
# Each step is a process of its own, and each line is in the report as soon as it is printed. So a run that is cut short
# keeps all that it found, and STEPS can take it up from there.
#
#   OUT             the folder for gpu-report.md and each step's whole log (default: out)
#   STEPS           the steps to run, which add to the report (default: all, in a new report)
#   STEP_SECONDS    the limit of each step (default: 300)
#   BENCHMARK_ARGS  for benchmarks.gpu, such as "--batch-size 4 --batches 2 --rounds 1" to rehearse
#   PYTEST_ADDOPTS  for pytest, as usual
set -uo pipefail
photos=()
[ $# -gt 0 ] && photos=("$(realpath "$1")")
cd "$(dirname "$0")/.."

all_steps="info check-decoders time-files time-kernels time-peers check-rest test-frameworks test-rest memcheck racecheck
time-training time-transforms time-ops time-engines"
python=${PYTHON:-$([ -x .venv/bin/python ] && echo .venv/bin/python || echo python3)}
out=${OUT:-out}
report=$out/gpu-report.md
limit=${STEP_SECONDS:-300}
read -ra benchmark_args <<<"${BENCHMARK_ARGS:-}"
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
failed=()

say() { printf '%s\n' "$@" | tee -a "$report"; }
has() { "$python" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))" 2>/dev/null; }

# At its limit a step is interrupted before it is killed, so that pytest still prints the failures that it has met.
run() {
    timeout --signal=INT --kill-after=15 "$limit" "$@" 2>&1 | tee "$out/$step.log" |
        grep --line-buffered -av ' PASSED ' | tee -a "$report"
    local status=${PIPESTATUS[0]}
    [ "$status" -eq 0 ] && return
    failed+=("$step")
    say "" "FAILED with status $status (124 or 137 means that it ran out of its $limit s)"
    return "$status"
}
selfcheck() { run "$python" -m gpuvision selfcheck "$@"; }
pytest() { if has pytest; then run "$python" -m pytest -v --tb=short -rsf "$@"; else say "not installed: pytest"; fi; }
sanitize() {
    command -v compute-sanitizer >/dev/null || { say "not installed: compute-sanitizer"; return; }
    local ours='gather|resample|crop_rgb|weigh|resize_.*|jpeg_.*|move|measure|blur|warp|nms_.*|soft_nms|rotated_ious|roi_.*|deform_.*'
    run compute-sanitizer --tool "$1" --error-exitcode 1 --kernel-name "regex=^($ours)\$" \
        "$python" -m gpuvision selfcheck --only builtin imagenet transforms ops
}

for step in ${STEPS:-}; do
    printf '%s\n' $all_steps | grep -xF -- "$step" >/dev/null || { echo "no step is called $step; the steps are:" $all_steps >&2; exit 2; }
done
mkdir -p "$out"
if [ -z "${STEPS:-}" ]; then
    : >"$report"
    say "# gpuvision on a GPU" "" "$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null)"
    for module in cupy nvidia.nvimgcodec cvcuda nvidia.dali torchvision kornia jax tensorflow pytest; do
        has "$module" || say "- not installed: $module"
    done
fi

for step in ${STEPS:-$all_steps}; do
    say "" "## $step" ""
    began=$SECONDS
    case $step in
        info) run "$python" -m gpuvision info ;;
        check-decoders) selfcheck --only builtin imagenet nvimgcodec || [ $? -ne 2 ] || exit 2 ;; # 2: no usable GPU
        check-rest) selfcheck --only transforms ops cvcuda ;;
        time-*) run "$python" -m benchmarks.gpu ${photos[@]+"${photos[@]}"} --only "${step#time-}" \
            ${benchmark_args[@]+"${benchmark_args[@]}"} ;;
        test-frameworks) pytest -m card tests/backends/test_on_card.py ;;
        test-rest) pytest --backend gpu -m "not card" --continue-on-collection-errors ;;
        memcheck | racecheck) sanitize "$step" ;;
    esac
    say "" "($((SECONDS - began)) s)"
done

[ ${#failed[@]} -eq 0 ] && say "" "All steps that ran passed." && exit 0
say "" "These steps failed: ${failed[*]}"
exit 1
