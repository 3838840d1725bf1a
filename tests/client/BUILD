cc_test(
    name = "tensor_files_test",
    size = "small",
    srcs = ["tensor_files_test.cc"],
    deps = [
        "//client/cli:tensor_files",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "client_test",
    size = "small",
    srcs = ["client_test.cc"],
    data = [
        "//server:kiln-executor",
        "//server:kiln-worker",
        "//server:kilnd",
    ],
    env = {"KILN_DAEMON": "$(rootpath //server:kilnd)"},
    deps = [
        "//client/cpp:client",
        "//client/cpp/builder",
        "//proto:service",
        "@deps//:gtest",
    ],
)

cc_test(
    name = "builder_test",
    size = "small",
    srcs = [
        "builder_test.cc",
        "builder_twins.cc",
        "builder_twins.h",
    ],
    data = [
        "twins.txt",
        "//client/cpp/builder:public_headers",
    ],
    deps = [
        "//client/cpp/builder",
        "//core/formats",
        "//core/ir",
        "//core/ir:error_codes",
        "//proto:ir",
        "//proto:kernel",
        "@deps//:gtest",
    ],
)
