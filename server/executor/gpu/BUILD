package(default_visibility = [
    "//server/executor:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "device",
    hdrs = ["device.h"],
    deps = [
        "//core/runtime:gpu_launch",
        "@deps//:absl",
    ],
)

cc_library(
    name = "runner",
    srcs = [
        "glossary.cc",
        "glossary.h",
        "runner.cc",
    ],
    hdrs = ["runner.h"],
    deps = [
        ":device",
        "//base:status_context",
        "//base:status_macros",
        "//core/runtime:abi",
        "//core/runtime:fault",
        "//core/runtime:signature",
        "//core/runtime:wording",
        "//proto:kernel",
    ],
)

cc_library(
    name = "cuda",
    srcs = [
        "cuda_device.cc",
        "driver.cc",
        "gate.cc",
        "graph.cc",
        "pool.cc",
        "replays.cc",
        "staging.cc",
    ],
    hdrs = [
        "cuda_device.h",
        "driver.h",
        "gate.h",
        "graph.h",
        "pool.h",
        "replays.h",
        "staging.h",
    ],
    deps = [
        ":device",
        "//base:bytes_text",
        "//base:status_macros",
        "//core/runtime:cuda_driver",
        "//server/common",
        "@deps//:cuda_headers",
    ],
)
