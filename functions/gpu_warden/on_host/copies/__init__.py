"""Making a copy of the local disk, and putting one back."""
