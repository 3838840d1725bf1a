cc_binary(
    name = "generate",
    srcs = [
        "cpp.cc",
        "definitions.cc",
        "definitions.h",
        "languages.h",
        "main.cc",
        "python.cc",
    ],
    visibility = [
        "//client:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//core/formats/common:python",
        "//core/ir",
    ],
)
