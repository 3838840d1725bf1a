cc_library(
    name = "tuning",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//server/daemon:__subpackages__",
        "//tests/layers:__pkg__",
        "//tests/server:__pkg__",
    ],
    deps = [
        "//base:bytes_text",
        "//base:status_macros",
        "//core/ir:type",
        "//core/runtime:layout",
        "//core/runtime:plan",
        "//core/runtime:signature",
        "//proto:tune",
        "//server/common",
        "//server/common:hash",
        "//server/daemon",
        "@deps//:spdlog",
    ],
)
