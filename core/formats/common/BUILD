package(default_visibility = ["//core/formats:__subpackages__"])

cc_library(
    name = "diagnostics",
    srcs = ["diagnostics.cc"],
    hdrs = ["diagnostics.h"],
    deps = [
        ":python",
        "//core/ir",
        "//core/ir:error_codes",
        "//core/ir:verifier",
        "@deps//:protobuf",  # For its UTF-8 check.
    ],
)

cc_library(
    name = "drafts",
    srcs = [
        "launch_draft.cc",
        "terms.cc",
        "tile_draft.cc",
    ],
    hdrs = [
        "launch_draft.h",
        "terms.h",
        "tile_draft.h",
    ],
    deps = [
        ":python",
        "//core/ir",
    ],
)

cc_library(
    name = "python",
    hdrs = ["python.h"],
    visibility = [
        "//core/formats:__subpackages__",
        "//tools/builders:__pkg__",
    ],
    deps = ["//core/ir"],
)

cc_library(
    name = "spellings",
    srcs = ["spellings.cc"],
    hdrs = ["spellings.h"],
    visibility = ["//core:__subpackages__"],
    deps = ["//core/ir"],
)
