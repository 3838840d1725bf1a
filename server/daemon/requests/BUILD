cc_library(
    name = "requests",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//server/daemon:__subpackages__",
        "//tests/server:__pkg__",
    ],
    deps = [
        "//base:status_macros",
        "//core/ir:type",
        "//core/runtime:layout",
        "//proto:kernel",
        "//proto:service",
        "//server/common",
        "@deps//:rapidjson",
        "@deps//:spdlog",
    ],
)
