cc_library(
    name = "script",
    srcs = glob(
        [
            "*.cc",
            "*.h",
            "builders/*",
        ],
        exclude = [
            "options.h",
            "reader.h",
        ],
    ),
    hdrs = [
        "options.h",
        "reader.h",
    ],
    visibility = ["//core/formats:__pkg__"],
    deps = [
        "//core/formats/common:diagnostics",
        "//core/formats/common:drafts",
        "//core/formats/common:python",
        "//core/formats/common:spellings",
        "//core/formats/graph",
        "//core/formats/json",
        "//core/formats/script/syntax",
        "//core/ir",
        "//core/ir:error_codes",
        "//core/ir:verifier",
    ],
)
