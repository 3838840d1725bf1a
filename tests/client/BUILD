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
        "//proto:service",
        "@deps//:gtest",
    ],
)
