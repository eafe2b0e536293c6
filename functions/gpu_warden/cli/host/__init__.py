"""`run` and `finish`, which are used on the training host itself. They speak only on standard error."""
