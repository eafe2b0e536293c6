"""Stand-ins for the services that moto lacks, is slow at, or lets do what AWS refuses.

Each public method named after an operation takes its request and returns its response.
"""
