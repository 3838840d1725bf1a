# shellcheck shell=bash
# The fuzzers behind `./dev fuzz`. Sourced by ./dev.

: "${root:?must name the checkout}"

# Prints a form's dictionary, and the names of all operators and types.
dictionary() {
  cat "$root/tests/fuzz/$1.dict"
  grep --no-filename --only-matching '"[A-Za-z0-9_]\+"' "$root"/core/ir/{operators,types}.def | sort -u
}

# fuzz FORM SECONDS SEED_DIR...
# What a run learns, and any input that fails, stay in .dev/fuzz/FORM.
fuzz() {
  local target=//tests/fuzz:$1_fuzzer work=$root/.dev/fuzz/$1 extension=txt
  if [[ $1 == json ]]; then extension=json; fi
  mkdir -p "$work/corpus"
  cp "$root"/tests/formats/data/*."$extension" "$work/corpus"
  dictionary "$1" >"$work/dictionary"
  bazel build --config=fuzz "$target" >&2
  # The libraries are not instrumented, so they leave containers and arenas poisoned.
  ASAN_OPTIONS=detect_container_overflow=0:allow_user_poisoning=0 UBSAN_OPTIONS=print_stacktrace=1 \
    "$(bazel info --config=fuzz bazel-bin)/tests/fuzz/$1_fuzzer" \
    -max_total_time="$2" -max_len=32768 -timeout=60 -rss_limit_mb=4096 -verbosity=0 \
    -print_funcs=0 -print_final_stats=1 -dict="$work/dictionary" \
    -artifact_prefix="$work/" "$work/corpus" "${@:3}"
}
