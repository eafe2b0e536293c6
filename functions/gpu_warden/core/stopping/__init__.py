"""The rules that every stop shares: idleness, the countdown, dry runs, and the record of the stop."""
