cc_library(
    name = "protobuf",
    srcs = [
        "draft.cc",
        "node_table.cc",
        "node_table.h",
        "wire.cc",
    ],
    hdrs = [
        "draft.h",
        "wire.h",
    ],
    visibility = [
        "//core:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//core/formats/common:diagnostics",
        "//core/formats/common:drafts",
        "//core/formats/common:python",
        "//core/ir",
        "//core/ir:error_codes",
        "//core/ir:verifier",
        "//proto:ir",
        "//proto:kernel",
    ],
)
