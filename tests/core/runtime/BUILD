cc_test(
    name = "runtime_test",
    size = "small",
    srcs = glob(["*.cc"]),
    deps = [
        "//core/runtime:abi",
        "//core/runtime:arguments",
        "//core/runtime:cuda_driver",
        "//core/runtime:fault",
        "//core/runtime:signature",
        "@deps//:gtest",
    ],
)
