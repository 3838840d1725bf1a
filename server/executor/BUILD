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
    name = "main",
    srcs = [
        "executor.cc",
        "executor.h",
        "kernels.cc",
        "kernels.h",
        "linker.cc",
        "linker.h",
        "main.cc",
    ],
    visibility = ["//server:__pkg__"],
    deps = [
        ":cpu_context",
        "//core/interpreter:kernel",
        "//core/runtime:abi",
        "//core/runtime:arguments",
        "//core/runtime:signature",
        "//core/runtime:symbols",
        "//proto:internal",
        "//server/common",
        "@deps//:llvm",
    ],
)
