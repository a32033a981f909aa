"""The release's number. Slicer installs an extension without package metadata, so it cannot be read from there."""

VERSION = "0.4.0"
