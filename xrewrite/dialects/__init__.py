"""The IR: ops, types and weight storage."""
