cc_library(
    name = "print",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core/formats/common:drafts",
        "//core/formats/common:python",
        "//core/formats/graph",
        "//core/ir",
    ],
)
