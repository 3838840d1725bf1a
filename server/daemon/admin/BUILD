cc_library(
    name = "admin",
    srcs = [
        "diagnose.cc",
        "explain.cc",
        "inventory.cc",
        "selection.cc",
        "selection.h",
    ],
    hdrs = [
        "diagnose.h",
        "explain.h",
        "inventory.h",
    ],
    visibility = [
        "//server/daemon:__subpackages__",
        "//tests/layers:__pkg__",
    ],
    deps = [
        "//base:bytes_text",
        "//base:cuda_version",
        "//base:status_macros",
        "//proto:cache",
        "//server/cache",
        "//server/common",
        "//server/common:hash",
        "//server/daemon",
        "@deps//:spdlog",
    ],
)
