"""Code for each kind of device."""
