cc_library(
    name = "sessions",
    srcs = glob(["*.cc"]) + [
        "loan_watch.h",
        "run.h",
    ],
    hdrs = glob(
        ["*.h"],
        exclude = [
            "loan_watch.h",
            "run.h",
        ],
    ),
    visibility = [
        "//server/daemon:__subpackages__",
        "//tests/server:__pkg__",
    ],
    deps = [
        "//base:bytes_text",
        "//base:mesh",
        "//base:status_macros",
        "//base/mailbox",
        "//core/runtime:signature",
        "//proto:dashboard",
        "//proto:internal",
        "//proto:service",
        "//server/common",
        "//server/common:board",
        "//server/common:hash",
        "//server/daemon/children",
        "//server/daemon/config",
        "//server/daemon/metrics",
        "//server/daemon/modules",
        "//server/daemon/requests",
        "@deps//:spdlog",
    ],
)
