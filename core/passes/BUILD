package(default_visibility = [
    "//core:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "declarations",
    hdrs = ["passes.h"],
    deps = [
        "//core:cpu_target",
        "//core:gpu_target",
        "//core/ir",
    ],
)

cc_library(
    name = "passes",
    srcs = glob([
        "*.cc",
        "gpu/**",
    ]) + [
        "flat_buffer.h",
        "index_guard.h",
    ],
    hdrs = ["pipeline.h"],
    deps = [
        ":declarations",
        "//core:gpu_code",
        "//core/analysis",
        "//core/ir:statements",
        "//core/ir:verifier",
        "//core/runtime:abi",
        "//core/schedule/cpu",
        "//core/schedule/gpu",
        "//core/tiles/cpu",
        "//core/tiles/gpu",
    ],
)
