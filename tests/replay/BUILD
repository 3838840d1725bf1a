cc_binary(
    name = "replay",
    srcs = ["replay.cc"],
    deps = [
        "//core:compiler",
        "@deps//:absl",
    ],
)
