"""The commands and their options, by task. Each imports its own work, so that `--help` does not wait for boto3."""
