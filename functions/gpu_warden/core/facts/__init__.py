"""What AWS and clusters show, in the forms that several kinds share."""
