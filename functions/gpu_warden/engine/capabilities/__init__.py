"""What a kind can offer to commands and reports. Each is optional."""
