"""Runs clang-tidy as build actions, so that only files whose inputs changed are checked again."""

def _compile_flags(ctx, context):
    toolchain = ctx.attr._cc_toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    flags = cc_common.get_memory_inefficient_command_line(
        feature_configuration = features,
        action_name = "c++-compile",
        variables = cc_common.create_compile_variables(
            feature_configuration = features,
            cc_toolchain = toolchain,
            user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts,
            include_directories = context.includes,
            quote_include_directories = context.quote_includes,
            system_include_directories = context.system_includes,
            preprocessor_defines = depset(ctx.rule.attr.local_defines, transitive = [context.defines]),
        ),
    )

    # clang reads the sysroot and conda's headers from a file beside itself; clang-tidy must be told.
    config = toolchain.compiler_executable.rpartition("/")[0] + "/x86_64-conda-linux-gnu-clang-cpp.cfg"
    return ["--config=" + config] + flags + ctx.rule.attr.copts

def _clang_tidy(target, ctx):
    if ctx.rule.kind not in ("cc_binary", "cc_library", "cc_test"):
        return []
    private_deps = getattr(ctx.rule.attr, "implementation_deps", [])
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in [target] + private_deps],
    )
    flags = _compile_flags(ctx, context)
    stamps = []
    for source in ctx.rule.files.srcs:
        if not source.is_source or source.extension != "cc":
            continue
        stamp = ctx.actions.declare_file("_tidy/%s/%s.ok" % (ctx.label.name, source.path))
        ctx.actions.run_shell(
            # On success the tool prints only a count of the warnings that it suppressed.
            command = 'stamp=$1; shift; "$@" >"$stamp" 2>&1 || { cat "$stamp"; exit 1; }',
            arguments = [
                stamp.path,
                ctx.file._tool.path,
                "--quiet",
                "--config-file=" + ctx.file._config.path,
                source.path,
                "--",
            ] + flags,
            inputs = depset([source, ctx.file._config, ctx.file._tool], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    fragments = ["cpp"],
    attrs = {
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_tool": attr.label(default = "@deps//:bin/clang-tidy", allow_single_file = True),
    },
)
