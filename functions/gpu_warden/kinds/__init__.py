"""One folder for each kind of resource."""
