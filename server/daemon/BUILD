cc_library(
    name = "daemon",
    srcs = ["daemon.cc"],
    hdrs = ["daemon.h"],
    visibility = [
        ":__subpackages__",
        "//tests/server:__pkg__",
    ],
    deps = [
        "//base:status_macros",
        "//proto:service",
        "//server/cache",
        "//server/common",
        "//server/daemon/children",
        "//server/daemon/config",
        "//server/daemon/metrics",
        "//server/daemon/modules",
        "//server/daemon/sessions",
    ],
)

cc_library(
    name = "main",
    srcs = [
        "attach.cc",
        "attach.h",
        "main.cc",
    ],
    visibility = ["//server:__pkg__"],
    deps = [
        ":daemon",
        "//server/common",
        "//server/daemon/children",
        "//server/daemon/config",
        "//server/daemon/frontend",
        "@deps//:spdlog",
    ],
)
