load(":package.bzl", "python_package")

# Makes `import kiln` work with PYTHONPATH=bazel-bin/client/python.
python_package(
    name = "python",
    srcs = glob(["kiln/**/*.py"]) + ["kiln/py.typed"],
    protos = [
        "//proto:kiln/v1/kernel.proto",
        "//proto:kiln/v1/service.proto",
    ],
    visibility = ["//visibility:public"],
)
