"""The C that is the same for every model: the run-time and its ports."""
