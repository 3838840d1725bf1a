cc_library(
    name = "choices",
    hdrs = ["choices.h"],
    visibility = [
        "//core:__subpackages__",
        "//tests/core:__pkg__",
    ],
)

cc_library(
    name = "schedule",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["choices.h"],
    ),
    visibility = [
        ":__subpackages__",
        "//core/mesh:__pkg__",
    ],
    deps = [
        ":choices",
        "//core/analysis",
        "//core/ir:statements",
    ],
)
