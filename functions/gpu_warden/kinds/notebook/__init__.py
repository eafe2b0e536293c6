"""SageMaker notebook instances and Studio apps."""
