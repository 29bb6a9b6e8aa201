"""Facts about IR: constants, symbolic shapes, and how axes map through an op."""
