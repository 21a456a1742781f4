"""matplotlib figures from arrays."""
