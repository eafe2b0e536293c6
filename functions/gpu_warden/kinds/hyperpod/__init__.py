"""SageMaker HyperPod clusters. They are only ever counted."""
