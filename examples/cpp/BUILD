load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "squares",
    srcs = ["squares.cc"],
    copts = ["-std=c++20"],
    deps = ["@kiln//:client"],
)
