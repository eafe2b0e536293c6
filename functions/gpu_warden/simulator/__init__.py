"""A simulated AWS account, for the demo, the tests and the benchmark. It is not in the Lambda bundle."""
