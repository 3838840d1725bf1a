"""Generates C++ from a .proto file with the toolchain's protoc."""

def kiln_proto_library(name, deps = [], grpc = False):
    """Compiles kiln/v1/NAME.proto; its header is "kiln/v1/NAME.pb.h".

    Args:
      name: the file's stem, and the name of the C++ library.
      deps: the stems of the files that it imports, directly or not.
      grpc: whether the file declares a service.
    """
    stem = "kiln/v1/" + name
    suffixes = [".pb", ".grpc.pb"] if grpc else [".pb"]
    sources = [stem + suffix + ".cc" for suffix in suffixes]
    headers = [stem + suffix + ".h" for suffix in suffixes]
    plugin = " --grpc_out=$(RULEDIR) --plugin=protoc-gen-grpc=$(location @deps//:bin/grpc_cpp_plugin)"
    native.genrule(
        name = name + "_sources",
        srcs = ["kiln/v1/%s.proto" % file for file in [name] + deps],
        outs = sources + headers,
        cmd = "$(location @deps//:bin/protoc) -Iproto --cpp_out=$(RULEDIR)%s proto/%s.proto" %
              (plugin if grpc else "", stem),
        tools = ["@deps//:bin/grpc_cpp_plugin", "@deps//:bin/protoc"],
    )
    native.cc_library(
        name = name,
        srcs = sources,
        hdrs = headers,
        copts = ["-w"],
        includes = ["."],
        deps = [":" + dep for dep in deps] + ["@deps//:grpc" if grpc else "@deps//:protobuf"],
    )
