workspace(name = "rollcall")

load("//third_party:system.bzl", "inspect_system")

inspect_system(name = "system")

register_toolchains("@system//:all")

# Bazel would download these. Every dependency is a system package, so the build works offline.
[
    local_repository(
        name = name,
        path = "third_party/stubs/" + name,
    )
    for name in [
        "bazel_skylib",
        "remote_coverage_tools",
        "rules_cc",
        "rules_java",
        "rules_python",
    ]
]
