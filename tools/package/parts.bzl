"""Tells the packagers what to take, since bazel-bin also holds the outputs of earlier builds."""

def _package_parts(ctx):
    parts = {}
    for file in ctx.files.programs:
        parts["bin/" + file.basename] = file
    for file in ctx.files.libraries:
        parts["lib/" + file.basename] = file
    for file in ctx.files.python:
        parts[file.short_path.removeprefix("client/python/")] = file
    for library in ctx.attr.headers:
        for file in library[CcInfo].compilation_context.direct_public_headers:
            parts["include/" + file.short_path] = file

    manifest = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(manifest, json.encode({name: file.path for name, file in parts.items()}))
    return [DefaultInfo(files = depset([manifest] + parts.values()))]

package_parts = rule(
    _package_parts,
    doc = "Builds the parts, and writes NAME.json: for each one's place, its path from the execution root.",
    attrs = {
        "headers": attr.label_list(providers = [CcInfo], doc = "Libraries whose public headers to take."),
        "libraries": attr.label_list(),
        "programs": attr.label_list(),
        "python": attr.label_list(),
    },
)
