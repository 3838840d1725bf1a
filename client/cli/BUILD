package(default_visibility = ["//tests:__subpackages__"])

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        "@deps//:absl",
        "@deps//:rapidjson",
    ],
)

cc_library(
    name = "tensor_files",
    srcs = [
        "elements.cc",
        "files.cc",
        "npy.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "elements.h",
        "files.h",
        "npy.h",
        "safetensors.h",
    ],
    deps = [
        ":json",
        "//client/cpp:array",
        "//client/cpp:status_macros",
        "@deps//:rapidjson",
    ],
)

cc_binary(
    name = "kiln",
    srcs = [
        "bindings.cc",
        "bindings.h",
        "commands.h",
        "compile_commands.cc",
        "daemon_commands.cc",
        "launch_commands.cc",
        "main.cc",
        "module_argument.cc",
        "module_argument.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":json",
        ":tensor_files",
        "//client/cpp:client",
        "//client/cpp:status_macros",
        "//proto:service",
        "@deps//:cli11",
    ],
)
