cc_test(
    name = "core_test",
    size = "medium",
    timeout = "long",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//core:compiler",
        "//core/analysis",
        "//core/codegen/cpu",
        "//core/formats",
        "//core/formats:printer",
        "//core/interpreter",
        "//core/ir:verifier",
        "//core/passes",
        "//server/executor:linker",
        "@deps//:gtest",
    ],
)
