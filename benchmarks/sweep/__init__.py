"""Every feature, through every interface, beside its peer or the plain code that a user would write."""
