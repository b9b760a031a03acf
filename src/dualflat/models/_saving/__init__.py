"""The file format of a model. docs/format.md describes it."""
