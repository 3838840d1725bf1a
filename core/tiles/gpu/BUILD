cc_library(
    name = "gpu",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//core/passes:__pkg__"],
    deps = [
        "//base:status_macros",
        "//core:gpu_code",
        "//core/ir:statements",
        "//core/passes:declarations",
        "//core/tiles",
    ],
)
