"""Flags, folders and the process: all that the library leaves out."""
