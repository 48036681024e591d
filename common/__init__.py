"""The errors and file handling that every other part shares."""
