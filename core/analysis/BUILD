package(default_visibility = [
    "//core:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "analysis",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//core/ir",
        "//core/runtime:abi",
    ],
)
