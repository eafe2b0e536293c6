"""The record of what ran, and a month's cost by who ran it."""
