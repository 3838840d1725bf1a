cc_library(
    name = "json",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["reader.h"],
    ),
    hdrs = ["reader.h"],
    visibility = ["//core/formats:__subpackages__"],
    deps = [
        "//core/formats/common:diagnostics",
        "//core/formats/common:drafts",
        "//core/formats/common:python",
        "//core/formats/common:spellings",
        "//core/formats/graph",
        "//core/ir",
        "//core/ir:error_codes",
        "//core/ir:verifier",
        "@deps//:rapidjson",
    ],
)
