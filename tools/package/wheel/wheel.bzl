"""The Python wheel."""

load("@system//:system.bzl", "MACHINE")
load("//tools:version.bzl", "VERSION")

# Both tags mean glibc 2.17. pip before 20.3, as in Python 3.9.0, knows only the first.
_PLATFORM = "manylinux2014_{0}.manylinux_2_17_{0}".format(MACHINE)

WHEEL_NAME = "rollcall-%s-py3-none-%s.whl" % (VERSION, _PLATFORM)

def _write_wheel(ctx):
    output = ctx.outputs.out or ctx.actions.declare_directory(ctx.label.name)
    arguments = ctx.actions.args()
    arguments.add_all([output.path, "--version", VERSION, "--platform", _PLATFORM])
    inputs = list(ctx.files._metadata)
    for name in ["library", "sources", "programs", "licenses", "manual"]:
        files = getattr(ctx.files, "_" + name)
        arguments.add_all("--" + name, files)
        inputs += files
    ctx.actions.run(
        executable = ctx.file._writer,
        arguments = [arguments],
        inputs = inputs,
        outputs = [output],
        mnemonic = "Wheel",
    )
    return DefaultInfo(files = depset([output]))

def _list_files(*labels):
    return attr.label_list(default = list(labels), allow_files = True)

python_wheel = rule(
    doc = "Writes the wheel to `out` or, without it, installs it in a directory named as the target.",
    implementation = _write_wheel,
    attrs = {
        "out": attr.output(),
        "_library": _list_files("//tools/package:librollcall_python.so"),
        "_licenses": _list_files("//:LICENSE", "//tools/package:THIRD-PARTY"),
        "_manual": _list_files("//:manual"),
        "_metadata": _list_files("//:pyproject.toml", "//:docs/python.md"),
        "_programs": _list_files("//tools/package:agent_programs"),
        "_sources": _list_files("//membership/client/python:sources"),
        "_writer": attr.label(
            default = "//tools/package:wheel/write_wheel.py",
            allow_single_file = True,
        ),
    },
)
