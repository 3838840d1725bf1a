cc_library(
    name = "metrics",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//server/daemon:__subpackages__"],
    deps = [
        "//proto:dashboard",
        "//proto:internal",
        "//proto:service",
        "//server/common",
        "//server/common:board",
        "//server/common:hash",
        "//server/daemon/requests",
        "@deps//:prometheus",
    ],
)
