"""SageMaker HyperPod clusters. They are counted and reported, and never changed."""
