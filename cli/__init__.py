"""The `liteemg` and `hil` commands: arguments in, tables out."""
