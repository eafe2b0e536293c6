"""Auditing a week of one region. It only reads, and needs no stack."""
