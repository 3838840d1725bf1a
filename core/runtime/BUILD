package(default_visibility = [
    "//core:__subpackages__",
    "//server/executor:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "abi",
    hdrs = ["abi.h"],
)
