cc_library(
    name = "gpu",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["all_reduce.h"],
    ),
    hdrs = ["all_reduce.h"],
    visibility = ["//core/passes:__pkg__"],
    deps = [
        "//core:gpu_code",
        "//core/ir:statements",
        "//core/passes:declarations",
        "//core/schedule",
        "//core/tiles",
    ],
)
