cc_library(
    name = "support",
    testonly = True,
    srcs = [
        "mutators.cc",
        "properties.cc",
    ],
    hdrs = [
        "mutators.h",
        "properties.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//core/formats",
        "//core/formats:printer",
        "//core/formats/protobuf",
        "//proto:ir",
    ],
)

cc_library(
    name = "fuzzer",
    testonly = True,
    srcs = ["fuzzer.cc"],
    hdrs = ["fuzzer.h"],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":support"],
    alwayslink = True,
)

# ./dev fuzz builds these with --config=fuzz.
[
    cc_binary(
        name = form + "_fuzzer",
        testonly = True,
        srcs = [form + "_fuzzer.cc"],
        tags = ["manual"],
        deps = [":fuzzer"],
    )
    for form in [
        "json",
        "protobuf",
        "script",
    ]
]
