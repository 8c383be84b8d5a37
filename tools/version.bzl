"""The version of the programs, the library and the packages."""

VERSION = "0.1.0"
