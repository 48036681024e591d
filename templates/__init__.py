"""Jinja templates of the kernels and of the files of a build."""
