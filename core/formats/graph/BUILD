cc_library(
    name = "graph",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//core/formats:__subpackages__",
        "//tests/formats:__pkg__",
    ],
    deps = [
        "//base:mesh",
        "//core/formats/common:python",
        "//core/ir",
        "//core/ir:error_codes",
        "//core/ir:verifier",
        "@deps//:crypto",
    ],
)
