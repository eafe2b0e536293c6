"""The calls to AWS that several kinds of resource share."""
