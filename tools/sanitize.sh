# shellcheck shell=bash
# The runs behind `./dev test --sanitize`. Sourced by ./dev.

: "${root:?must name the checkout}" "${toolchain:?}" "${output_root:?}" "${reports:?}" "${products:?}"

# The tests that are about the server.
sanitized_parts=(//tests/server:{parts,daemon,tuning}_test)
sanitized_files=(tests/e2e/{compiler/test_compile,mesh/test_join}.py
  tests/e2e/service/test_{access,cache,cluster,dashboard_access,dashboard_calls}.py
  tests/e2e/service/test_{failover,faults,limits,mailbox}.py
  tests/e2e/service/test_{operation,pitfalls,session,side_calls,tune,weights}.py)

# sanitized_bazel address|thread COMMAND ARGUMENTS...
sanitized_bazel() (
  local work=$root/.dev/sanitize/$1 checks=address,undefined support=settings
  if [[ $1 == thread ]]; then checks=thread support=abseil_locks; fi
  # The precompiled headers stay in use. They hide the sanitizer from Abseil and protobuf, whose
  # types would otherwise differ from those in their libraries.
  local flags="-O1,-fsanitize=${checks//,/\\,},-gline-tables-only,-fno-omit-frame-pointer,-Xclang,-fno-validate-pch"
  local paths="log_path=$work/findings/report:external_symbolizer_path=$toolchain/bin/llvm-symbolizer"
  # An output base of its own, rather than a suffix, lets the disk cache supply every other object.
  bazel_startup+=(--output_base="$output_root/$1-$(cksum <<<"$root" | cut -d' ' -f1)" --max_idle_secs=60)
  # The check of a function's type reads the bytes before it, which a kernel's first page lacks.
  local calls_kernels='^server/executor/(cpu_|linker)@-fno-sanitize=function'
  bazel "$2" --symlink_prefix="$work/" --strip=never \
    --linkopt=-fsanitize="$checks" --linkopt=-fsanitize-link-c++-runtime \
    --custom_malloc=//tests/sanitize:"$support" \
    --//server/executor:thread_pool=//tests/sanitize:thread_pool \
    --per_file_copt="^(server/|base/|tests/server/|tests/sanitize/thread_pool)@$flags" \
    --per_file_copt="$calls_kernels" \
    --per_file_copt="^tests/sanitize/settings@-DKILN_PATHS=\"$paths\"" "${@:3}"
)

# test_sanitized [address|thread]
# What a sanitizer finds in any process fails the run, and stays in .dev/sanitize/KIND/findings.
test_sanitized() {
  local kinds=(address thread) kind counted=() findings=()
  if (($#)); then kinds=("$1"); fi
  cd "$root" || return
  bazel build "${products[@]}" //tests/gpu/stand_in:all
  for kind in "${kinds[@]}"; do
    local work=$root/.dev/sanitize/$kind parts=0 files=0
    rm -rf "$work" && mkdir -p "$work/findings"
    sanitized_bazel "$kind" build //server:kilnd
    sanitized_bazel "$kind" test --nocache_test_results --sandbox_writable_path="$work/findings" \
      --test_timeout=600 --build_event_json_file="$reports/$kind.json" "${sanitized_parts[@]}" || parts=$?
    PATH=$work/bin/server:$PATH python -m pytest --junit-xml="$reports/$kind.xml" \
      -m 'not unsanitized' "${sanitized_files[@]}" || files=$?
    counted+=(--bazel "$reports/$kind.json" "$parts" --pytest "$reports/$kind.xml" "$files")
    mapfile -t -O "${#findings[@]}" findings < <(find "$work/findings" -type f)
  done
  ((${#findings[@]} == 0)) || grep --with-filename SUMMARY "${findings[@]}" || true
  python tools/count_tests.py "${counted[@]}"
  ((${#findings[@]} == 0)) || die "the sanitizers wrote ${#findings[@]} reports"
}
