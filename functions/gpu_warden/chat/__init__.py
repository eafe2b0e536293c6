"""What gpu-warden needs of a chat service, and a folder for each service."""
