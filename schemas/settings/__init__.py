"""The settings file, from `root.Settings` down."""
