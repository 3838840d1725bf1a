package(default_visibility = [
    "//core:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "type",
    hdrs = ["type.h"],
    textual_hdrs = ["types.def"],
    visibility = [
        "//core:__subpackages__",
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
)

cc_library(
    name = "ir",
    srcs = [
        "builder.cc",
        "expansions.cc",
        "expansions.h",
        "node.cc",
        "operators.cc",
        "traversal.cc",
        "value.cc",
        "verifier.cc",
    ],
    hdrs = [
        "builder.h",
        "node.h",
        "nodes.h",
        "operators.h",
        "traversal.h",
        "value.h",
        "verifier.h",
    ],
    textual_hdrs = [
        "nodes.def",
        "operators.def",
    ],
    deps = [
        ":type",
        "@deps//:absl",
    ],
)
