"""Declares a GoogleTest program whose properties are seeded."""

def unit_test(name, deps, property_runs = 200, **attributes):
    native.cc_test(
        name = name,
        copts = ["-O0"],  # compiling a test takes longer than running it
        env = {"RC_PARAMS": "seed=1 max_success=%d" % property_runs},
        deps = deps + ["//third_party:gtest"],
        **attributes
    )
