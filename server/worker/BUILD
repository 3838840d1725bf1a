cc_library(
    name = "main",
    srcs = ["main.cc"],
    visibility = ["//server:__pkg__"],
    deps = [
        "//core:compiler",
        "//core:operator_table",
        "//proto:internal",
        "//server/common",
    ],
)
