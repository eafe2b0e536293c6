"""What gpu-warden saved, and what it cost."""
