"""Attention: recognized once, as `xrw.attention`, and then lowered for a runtime."""
