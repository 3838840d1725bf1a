cc_library(
    name = "cache",
    srcs = [
        "cache.cc",
        "disk_tier.cc",
        "memory_tier.cc",
    ],
    hdrs = [
        "cache.h",
        "disk_tier.h",
        "memory_tier.h",
        "single_flight.h",
        "tier.h",
    ],
    visibility = [
        "//server/daemon:__pkg__",
        "//tests/server:__pkg__",
    ],
    deps = [
        "//server/common",
        "//server/common:hash",
        "@deps//:absl",
        "@deps//:spdlog",
    ],
)
