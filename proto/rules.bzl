"""Generates C++ from a .proto file with the toolchain's protoc."""

def _generated_library(name, stem, imports, suffix, flags, deps):
    source, header = ["kiln/v1/" + stem + suffix + end for end in (".cc", ".h")]
    native.genrule(
        name = name + "_sources",
        srcs = ["kiln/v1/%s.proto" % file for file in [stem] + imports],
        outs = [source, header],
        cmd = "$(location @deps//:bin/protoc) -Iproto %s proto/kiln/v1/%s.proto" % (flags, stem),
        tools = ["@deps//:bin/grpc_cpp_plugin", "@deps//:bin/protoc"],
    )
    native.cc_library(
        name = name,
        srcs = [source],
        hdrs = [header],
        copts = ["-w"],
        includes = ["."],
        deps = deps,
    )

def kiln_proto_library(name, deps = [], stubs = False):
    """Compiles the messages of kiln/v1/NAME.proto; their header is "kiln/v1/NAME.pb.h".

    Args:
      name: the file's stem, and the name of the C++ library.
      deps: the stems of the files that it imports, directly or not.
      stubs: whether to add the library NAME_stubs, which has gRPC's "kiln/v1/NAME.grpc.pb.h".
    """
    messages = [":" + dep for dep in deps] + ["@deps//:protobuf"]
    _generated_library(name, name, deps, ".pb", "--cpp_out=$(RULEDIR)", messages)
    if stubs:
        flags = "--grpc_out=$(RULEDIR) --plugin=protoc-gen-grpc=$(location @deps//:bin/grpc_cpp_plugin)"
        _generated_library(name + "_stubs", name, deps, ".grpc.pb", flags, [":" + name, "@deps//:grpc"])
