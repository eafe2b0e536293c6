"""The snapshots of terminated hosts, which are deleted when their promised date has come."""
