cc_library(
    name = "tasks",
    hdrs = ["tasks.h"],
    visibility = ["//core/tiles/cpu:__pkg__"],
    deps = ["//core/ir"],
)

cc_library(
    name = "cpu",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "nests.h",
            "panels.h",
            "tasks.h",
        ],
    ),
    hdrs = [
        "nests.h",
        "panels.h",
    ],
    visibility = [
        "//core/passes:__pkg__",
        "//core/program:__pkg__",
    ],
    deps = [
        ":tasks",
        "//core/ir:statements",
        "//core/passes:declarations",
        "//core/schedule",
    ],
)
