"""The figures in the docs. Run them with `./run bench [NAME]`."""
