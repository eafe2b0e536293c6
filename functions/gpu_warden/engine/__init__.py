"""The safety protocol that every kind of resource goes through. `reconcile.reconcile` is the way in."""
