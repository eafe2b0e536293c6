"""The DynamoDB table. docs/architecture.md describes its items."""
