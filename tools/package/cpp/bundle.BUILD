load("@rules_cc//cc:defs.bzl", "cc_library")

# The C++ client, its builder, and the Abseil that their headers use.
cc_library(
    name = "client",
    # All of them, since Bazel loads libraries from a folder of links to those that it knows.
    srcs = glob(["lib/*.so*"]),
    hdrs = glob(["include/**"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
