package(default_visibility = ["//tests/server:__pkg__"])

cc_library(
    name = "backend",
    hdrs = ["backend.h"],
    visibility = [":__subpackages__"],
    deps = ["//proto:kernel"],
)

cc_library(
    name = "cpu_context",
    srcs = [
        "cpu_context.cc",
        "scratch.cc",
        "storage.cc",
    ],
    hdrs = [
        "cpu_context.h",
        "scratch.h",
        "storage.h",
    ],
    visibility = [
        ":__subpackages__",
        "//tests/server:__pkg__",
    ],
    deps = [
        ":thread_pool",
        "//core/runtime:abi",
        "//core/runtime:fault",
        "//proto:kernel",
    ],
)

cc_library(
    name = "linker",
    srcs = ["linker.cc"],
    hdrs = ["linker.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":cpu_context",
        "//base:host_cpu",
        "//core/runtime:symbols",
        "@deps//:llvm",
    ],
)

cc_library(
    name = "main",
    srcs = [
        "arena.cc",
        "arena.h",
        "ceilings.cc",
        "ceilings.h",
        "constants.cc",
        "constants.h",
        "cpu_backend.cc",
        "cpu_backend.h",
        "executor.cc",
        "executor.h",
        "frame.cc",
        "frame.h",
        "gpu_backend.cc",
        "gpu_backend.h",
        "images.cc",
        "images.h",
        "kernels.cc",
        "kernels.h",
        "launch_watch.cc",
        "launch_watch.h",
        "loan.cc",
        "loan.h",
        "main.cc",
        "program.cc",
        "program.h",
        "shard_call.cc",
        "shard_call.h",
        "tallies.cc",
        "tallies.h",
    ],
    visibility = ["//server:__pkg__"],
    deps = [
        ":backend",
        ":cpu_context",
        ":linker",
        ":thread_pool",
        "//base:bytes_text",
        "//base:status_context",
        "//base/mailbox",
        "//core/interpreter:kernel",
        "//core/runtime:abi",
        "//core/runtime:arguments",
        "//core/runtime:plan",
        "//core/runtime:signature",
        "//core/runtime:wording",
        "//proto:dashboard",
        "//proto:internal",
        "//server/common",
        "//server/common:board",
        "//server/common:confinement",
        "//server/common:hash",
        "//server/executor/gpu:cuda",
        "//server/executor/gpu:runner",
        "//server/executor/gpu/sim",
        "//server/executor/mesh",
    ],
)

# ThreadSanitizer needs an instrumented pool, which exported libraries could not link.
label_flag(
    name = "thread_pool",
    build_setting_default = "//core/runtime:thread_pool",
)
