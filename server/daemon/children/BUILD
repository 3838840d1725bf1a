cc_library(
    name = "children",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server/daemon:__subpackages__"],
    deps = [
        "//base:bytes_text",
        "//base:status_macros",
        "//base/mailbox",
        "//proto:internal",
        "//server/common",
        "//server/common:hash",
        "//server/common:segments",
        "//server/daemon/config",
        "//server/daemon/metrics",
        "//server/daemon/requests",
        "@deps//:spdlog",
    ],
)
