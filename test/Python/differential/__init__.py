"""Random programs over the whole language, held to the interpreter. docs/testing.md has the use."""
