cc_library(
    name = "normal",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["normal_form.h"],
    ),
    hdrs = ["normal_form.h"],
    visibility = ["//core/formats:__pkg__"],
    deps = [
        "//core/formats/common:drafts",
        "//core/formats/common:python",
        "//core/formats/graph",
        "//core/ir",
        "//core/ir:verifier",
    ],
)
