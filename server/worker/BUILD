cc_library(
    name = "main",
    srcs = ["main.cc"],
    visibility = ["//server:__pkg__"],
    deps = [
        "//core:compiler",
        "//proto:internal",
        "//server/common",
    ],
)
