"""Messages generated from proto/kiln/v1."""
