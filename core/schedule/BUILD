cc_library(
    name = "schedule",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//core/passes:__pkg__"],
    deps = [
        "//core/analysis",
        "//core/passes:declarations",
    ],
)
