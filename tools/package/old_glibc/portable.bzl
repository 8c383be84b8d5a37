"""Links a program or a shared library so that it needs only glibc 2.17."""

_PACKAGE = "//tools/package/old_glibc"

def portable_binary(name, deps, linkshared = False, additional_linker_inputs = [], linkopts = []):
    native.cc_binary(
        name = name,
        linkshared = linkshared,
        additional_linker_inputs = additional_linker_inputs + [_PACKAGE + ":stubs"],
        linkopts = linkopts + [
            "-L$(BINDIR)/tools/package/old_glibc/stubs",
            "-Wl,--allow-shlib-undefined",  # this system's libpsm2 requires this system's glibc
            "-s",
        ],
        deps = deps + [_PACKAGE + ":newer_functions"] + ([] if linkshared else [_PACKAGE + ":start"]) +
               ["//tools:own_runtime"],
    )
