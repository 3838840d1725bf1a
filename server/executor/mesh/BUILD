cc_library(
    name = "enclosure",
    srcs = ["enclosure.cc"],
    hdrs = ["enclosure.h"],
    visibility = ["//tests/server:__pkg__"],
    deps = [
        "//proto:internal",
        "//server/common",
        "//server/common:confinement",
        "//server/common:segments",
    ],
)

cc_library(
    name = "mesh",
    srcs = [
        "joining.cc",
        "member.cc",
        "team.cc",
        "ucc.cc",
    ],
    hdrs = [
        "joining.h",
        "member.h",
        "team.h",
        "ucc.h",
    ],
    visibility = ["//server/executor:__pkg__"],
    deps = [
        ":enclosure",
        "//base:bytes_text",
        "//proto:internal",
        "//server/common",
        "//server/common:confinement",
        "//server/executor:backend",
        "//server/executor:cpu_context",
        "@deps//:ucc_headers",
    ],
)
