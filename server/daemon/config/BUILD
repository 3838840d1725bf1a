cc_library(
    name = "config",
    srcs = glob(["*.cc"]) + ["settings.h"],
    hdrs = glob(
        ["*.h"],
        exclude = ["settings.h"],
    ),
    visibility = [
        "//server/daemon:__subpackages__",
        "//tests/server:__pkg__",
    ],
    deps = [
        "//base:bytes_text",
        "//base:status_macros",
        "//base:version",
        "//base/command_line",
        "//server/cache",
        "//server/common",
        "//server/common:hash",
        "@deps//:cli11",
        "@deps//:toml",
    ],
)
