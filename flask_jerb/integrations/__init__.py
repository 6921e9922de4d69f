"""Ties to other systems. Each needs only what its extra installs."""
