"""Reading logs of nvidia-smi, and replaying a host's past. Nothing here does I/O."""
