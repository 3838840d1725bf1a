package(default_visibility = [
    "//core:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "type",
    hdrs = ["type.h"],
    textual_hdrs = ["types.def"],
    visibility = [
        "//core:__subpackages__",
        "//server/executor:__subpackages__",
        "//tests:__subpackages__",
    ],
)
