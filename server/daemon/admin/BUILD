cc_library(
    name = "admin",
    srcs = glob(["*.cc"]) + ["selection.h"],
    hdrs = glob(
        ["*.h"],
        exclude = ["selection.h"],
    ),
    visibility = [
        "//server/daemon/dashboard:__pkg__",
        "//server/daemon/frontend:__pkg__",
        "//tests/layers:__pkg__",
    ],
    deps = [
        "//base:bytes_text",
        "//base:cuda_version",
        "//base:status_macros",
        "//proto:cache",
        "//proto:service",
        "//server/cache",
        "//server/common:hash",
        "//server/daemon",
        "//server/daemon/modules",
        "@deps//:spdlog",
    ],
)
