"""The passes, each a set of small named rules."""
