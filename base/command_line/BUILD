cc_library(
    name = "command_line",
    srcs = ["completion.cc"],
    hdrs = [
        "completion.h",
        "examples.h",
    ],
    visibility = [
        "//client/cli:__pkg__",
        "//server/daemon/config:__pkg__",
    ],
    deps = [
        "@deps//:absl",
        "@deps//:cli11",
    ],
)
