"""Declares a libFuzzer target. Only tests/fuzz/run can build one."""

def fuzz_target(name, deps):
    """NAME.cc defines LLVMFuzzerTestOneInput. NAME.dict and NAME.seeds/ are used if they exist."""
    native.cc_binary(
        name = name,
        srcs = [name + ".cc", "require.h"],
        testonly = True,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = deps,
    )
