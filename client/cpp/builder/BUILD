load("//tools/builders:rules.bzl", "builder_source")

builder_source(
    name = "cpp_nodes",
    out = "nodes.h",
)

builder_source(
    name = "cpp_operators",
    out = "operators.h",
    explicit = ["builder.h"],
)

cc_library(
    name = "builder",
    srcs = [
        "block.cc",
        "builder.cc",
        "nodes.h",
        "table.cc",
        "values.cc",
    ],
    hdrs = [
        "block.h",
        "builder.h",
        "operators.h",
        "table.h",
        "values.h",
    ],
    visibility = [
        "//client:__subpackages__",
        "//examples:__subpackages__",
        "//tests:__subpackages__",
        "//tools/package:__pkg__",
    ],
    deps = [
        "//client/cpp:client",
        "//proto:ir",
    ],
)

filegroup(
    name = "public_headers",
    srcs = [
        "builder.h",
        "operators.h",
    ],
    visibility = ["//tests:__subpackages__"],
)
