"""Links libraries, whole, into one shared library. cc_binary keeps only what something calls."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def _shared_library(ctx):
    merged = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    inputs = merged.linking_context.linker_inputs.to_list()

    # The objects that the programs link, which .bazelrc makes position-independent.
    objects = [file for input in inputs for library in input.libraries for file in library.objects]
    flags = [flag for input in inputs for flag in input.user_link_flags]
    toolchain = find_cpp_toolchain(ctx)
    outputs = cc_common.link(
        name = ctx.label.name,
        actions = ctx.actions,
        cc_toolchain = toolchain,
        compilation_outputs = cc_common.create_compilation_outputs(pic_objects = depset(objects)),
        feature_configuration = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain),
        output_type = "dynamic_library",
        user_link_flags = flags + ["-Wl,--no-undefined,-soname,lib%s.so" % ctx.label.name],
    )
    return [DefaultInfo(files = depset([outputs.library_to_link.resolved_symlink_dynamic_library]))]

shared_library = rule(
    _shared_library,
    doc = "Makes libNAME.so.",
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
