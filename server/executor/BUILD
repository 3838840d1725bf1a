package(default_visibility = ["//tests/server:__pkg__"])

cc_library(
    name = "cpu_context",
    srcs = [
        "cpu_context.cc",
        "scratch.cc",
        "storage.cc",
        "thread_pool.cc",
    ],
    hdrs = [
        "cpu_context.h",
        "scratch.h",
        "storage.h",
        "thread_pool.h",
    ],
    deps = [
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
        "//core/runtime:symbols",
        "@deps//:llvm",
    ],
)

cc_library(
    name = "main",
    srcs = [
        "executor.cc",
        "executor.h",
        "kernels.cc",
        "kernels.h",
        "main.cc",
    ],
    visibility = ["//server:__pkg__"],
    deps = [
        ":cpu_context",
        ":linker",
        "//core/interpreter:kernel",
        "//core/runtime:abi",
        "//core/runtime:arguments",
        "//core/runtime:signature",
        "//proto:internal",
        "//server/common",
        "//server/common:confinement",
    ],
)
