"""The version of this release, for the layers that cannot import the package's top level."""

VERSION = "0.2.0"
