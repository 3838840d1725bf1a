cc_library(
    name = "json",
    srcs = [
        "expressions.cc",
        "expressions.h",
        "function.cc",
        "function.h",
        "graph.cc",
        "graph.h",
        "names.cc",
        "reader.cc",
    ],
    hdrs = ["reader.h"],
    visibility = ["//core/formats:__pkg__"],
    deps = [
        "//core/formats:diagnostics",
        "//core/formats:python",
        "//core/formats:spellings",
        "//core/ir",
        "//core/ir:verifier",
        "@deps//:rapidjson",
    ],
)
