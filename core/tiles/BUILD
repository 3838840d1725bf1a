cc_library(
    name = "tiles",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core:gpu_target",
        "//core/analysis",
    ],
)
