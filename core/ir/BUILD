package(default_visibility = [
    "//core:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "type",
    srcs = ["type.cc"],
    hdrs = ["type.h"],
    textual_hdrs = ["types.def"],
    visibility = [
        "//core:__subpackages__",
        "//server:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "error_codes",
    hdrs = ["error_codes.h"],
    textual_hdrs = ["error_codes.def"],
)

cc_library(
    name = "ir",
    srcs = [
        "builder.cc",
        "calls.cc",
        "entry.cc",
        "expansions.cc",
        "fragments.cc",
        "launch.cc",
        "layout.cc",
        "layout_algebra.cc",
        "node.cc",
        "operators.cc",
        "ptx_forms.cc",
        "ptx_maps.cc",
        "ptx_operands.cc",
        "tile.cc",
        "traversal.cc",
        "value.cc",
    ] + glob(["rules/*"]),
    hdrs = [
        "builder.h",
        "calls.h",
        "entry.h",
        "expansions.h",
        "fragments.h",
        "launch.h",
        "layout.h",
        "node.h",
        "nodes.h",
        "operators.h",
        "program.h",
        "ptx.h",
        "refuse.h",
        "tile.h",
        "traversal.h",
        "value.h",
    ],
    implementation_deps = ["//base:status_macros"],
    textual_hdrs = [
        "gpu_operators.def",
        "nodes.def",
        "operators.def",
        "ptx_forms.def",
        "tile_operators.def",
    ],
    deps = [
        ":type",
        "@deps//:absl",
    ],
)

# Apart, so that a new error code does not rebuild the back end.
cc_library(
    name = "verifier",
    srcs = glob(["verifier/*"]),
    hdrs = [
        "verifier.h",
        "verify_node.h",
    ],
    implementation_deps = [
        ":error_codes",
        "//base:mesh",
    ],
    deps = [":ir"],
)

cc_library(
    name = "statements",
    srcs = ["statements.cc"],
    hdrs = ["statements.h"],
    deps = [":ir"],
)
