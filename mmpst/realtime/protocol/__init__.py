"""The record and the frame ring: the formats that the service shares with other processes."""
