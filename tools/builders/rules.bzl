"""Generates the parts of the builders that follow from the IR's definitions."""

_GENERATOR = "//tools/builders:generate"

def builder_source(name, out, explicit = []):
    """Writes one file.

    Args:
      name: what to write, as tools/builders/main.cc calls it.
      out: the file.
      explicit: hand-written sources, whose builders take the place of generated ones.
    """
    native.genrule(
        name = name,
        # As a tool, the generator would need a second build of the IR, for the same machine.
        srcs = [_GENERATOR] + explicit,
        outs = [out],
        cmd = " ".join(["$(execpath %s)" % _GENERATOR, name] +
                       ["$(execpath %s)" % source for source in explicit] + ["> $@"]),
    )
