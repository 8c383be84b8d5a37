"""A client of the agent's socket that depends only on the schema, through the `capnp` tool."""

import functools
import json
import socket
import struct
import subprocess

from lab import ROOT


def convert_message(conversion, root_type, data):
    return subprocess.run(["capnp", "convert", "--short", conversion,
                           ROOT / "codec/local/local.capnp",
                           root_type], input=data, capture_output=True, check=True).stdout


def encode_frame(message):
    return struct.pack("<I", len(message)) + message


@functools.cache
def build_request(text, version=1):
    """`text` is in Cap'n Proto's text format, such as `getStatus = void`."""
    return encode_frame(
        convert_message("text:flat", "Request", f"(version = {version}, {text})".encode()))


def decode_response(message):
    return json.loads(convert_message("flat:json", "Response", message))


class Client:
    def __init__(self, node):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(20)
        self.socket.connect(str(node.socket))
        self.stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def read(self):
        """Returns the next message, undecoded, or None at the end of the stream."""
        header = self.stream.read(4)
        return self.stream.read(*struct.unpack("<I", header)) if header else None

    def send_request(self, data):
        self.send(data)
        return decode_response(self.read())
