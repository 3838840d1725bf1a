"""Assembles an importable Python package. Bazel's own Python rules would download."""

def _python_package(ctx):
    root = ctx.bin_dir.path + "/" + ctx.label.package
    outputs = []
    for source in ctx.files.srcs:
        # With nothing to substitute, this copies.
        copy = ctx.actions.declare_file(source.short_path.removeprefix(ctx.label.package + "/"))
        ctx.actions.expand_template(template = source, output = copy)
        outputs.append(copy)
    generated = [
        ctx.actions.declare_file(proto.short_path.removeprefix("proto/").removesuffix(".proto") + suffix)
        for proto in ctx.files.protos
        for suffix in ["_pb2.py", "_pb2.pyi"]
    ]
    ctx.actions.run(
        executable = ctx.executable._protoc,
        arguments = ["-Iproto", "--python_out=" + root, "--pyi_out=" + root] +
                    [proto.path for proto in ctx.files.protos],
        inputs = ctx.files.protos,
        outputs = generated,
        mnemonic = "PythonProto",
    )
    return [DefaultInfo(files = depset(outputs + generated + ctx.files.generated))]

python_package = rule(
    _python_package,
    doc = "Lays out sources and generated messages in the Bazel package's own output directory.",
    attrs = {
        "generated": attr.label_list(doc = "Files that other rules have put in place."),
        "protos": attr.label_list(allow_files = [".proto"]),
        "srcs": attr.label_list(allow_files = True),
        "_protoc": attr.label(
            default = "@deps//:bin/protoc",
            allow_single_file = True,
            executable = True,
            cfg = "exec",
        ),
    },
)
