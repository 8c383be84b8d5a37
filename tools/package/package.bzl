"""The contents of rollcall.tar.gz, rollcall.deb and rollcall.rpm."""

load("//tools:version.bzl", "VERSION")

_CONTENTS = {
    "bin": [
        "//tools/package:agent_programs",
        "//tools/package:bin/rollcall-sim",
    ],
    "include/rollcall": ["//membership/client:public_headers"],
    "lib": ["//tools/package:lib/librollcall.so.0"],
    "lib/cmake/rollcall": [
        "//tools/package:rollcall-config.cmake",
        "//tools/package:rollcall-config-version.cmake.in",
    ],
    "lib/pkgconfig": ["//tools/package:rollcall.pc.in"],
    "lib/systemd/system": ["//tools/package:rollcall.service"],
    "lib/sysusers.d": ["//tools/package:rollcall.conf"],
    "share/bash-completion/completions": ["//tools:rollcall/completion.bash"],
    "share/doc/rollcall": [
        "//:LICENSE",
        "//tools/package:THIRD-PARTY",
    ],
    "share/doc/rollcall/": ["//:manual"],
    "share/man/man1": ["//tools:rollcall.1"],
    "share/rollcall/schemas": [
        "//codec/broadcast:broadcast.capnp",
        "//codec/local:local.capnp",
        "//codec/peer:peer.capnp",
    ],
}

def package_file(name, out):
    entries = [
        "$$(printf '%s:%%s ' $(locations %s))" % (directory, label)
        for directory, labels in _CONTENTS.items()
        for label in labels
    ]
    native.genrule(
        name = name,
        srcs = [label for labels in _CONTENTS.values() for label in labels] + [
            "//tools/package:control.in",
            "//tools/package:pack.sh",
            "//tools/package:postinst",
            "//tools/package:prerm",
            "//tools/package:rollcall.spec.in",
        ],
        outs = [out],
        cmd = " ".join(["$(location //tools/package:pack.sh) $@", VERSION] + entries),
    )
